//! An HTTP server of Bazel's layout that keeps its objects in a folder, checks nothing, and misbehaves
//! in whichever way a test asks for.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use tempfile::TempDir;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct State {
    pub requests: Vec<Request>,
    /// Answers to give in place of the usual ones.
    pub refusals: Vec<Refusal>,
    pub ignores_ranges: bool,
}

pub struct Refusal {
    /// Any method, if it is empty.
    pub method: &'static str,
    pub times: usize,
    /// The status, and any headers on lines of their own.
    pub head: String,
    pub body: String,
}

pub struct Web {
    pub port: u16,
    pub url: String,
    pub folder: TempDir,
    state: Arc<Mutex<State>>,
}

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let folder = TempDir::new().unwrap();
        let web =
            Self { port, url: format!("http://127.0.0.1:{port}"), folder, state: Arc::default() };
        let (root, state) = (web.folder.path().to_owned(), web.state.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, state) = (root.clone(), state.clone());
                stream.set_nodelay(true).unwrap();
                let mut stream = BufReader::new(stream);
                thread::spawn(move || while serve(&mut stream, &root, &state).is_some() {});
            }
        });
        web
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn refuse(&self, method: &'static str, times: usize, head: &str, body: &str) {
        self.state().refusals.push(Refusal { method, times, head: head.into(), body: body.into() });
    }

    pub fn count(&self, method: &str) -> usize {
        self.state().requests.iter().filter(|request| request.method == method).count()
    }
}

/// Reads a request, without its body.
pub fn read_head(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let (method, rest) = first.split_once(' ')?;
    let header =
        |line: String| line.split_once(": ").map(|(a, b)| (a.to_lowercase(), b.to_owned()));
    let headers = lines.filter_map(header).collect();
    Some(Request { method: method.into(), target: rest.split(' ').next()?.into(), headers })
}

fn serve(stream: &mut BufReader<TcpStream>, root: &Path, state: &Mutex<State>) -> Option<()> {
    let request = read_head(stream)?;
    let mut content =
        vec![0; request.headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    stream.read_exact(&mut content).ok()?;
    let (head, body) = answer(&request, content, root, &mut state.lock().unwrap());
    let head = format!(
        "HTTP/1.1 {}\r\ncontent-length: {}\r\n\r\n",
        head.replace('\n', "\r\n"),
        body.len()
    );
    let body = if request.method == "HEAD" { &[][..] } else { &body };
    stream.get_mut().write_all(&[head.as_bytes(), body].concat()).ok()
}

fn answer(
    request: &Request,
    content: Vec<u8>,
    root: &Path,
    state: &mut State,
) -> (String, Vec<u8>) {
    state.requests.push(request.clone());
    let applies = |it: &&mut Refusal| it.times > 0 && request.method.starts_with(it.method);
    if let Some(refusal) = state.refusals.iter_mut().find(applies) {
        refusal.times -= 1;
        return (refusal.head.clone(), refusal.body.clone().into());
    }
    let parts: Vec<_> = request.target.rsplit('/').collect();
    let path: PathBuf = root.join(parts[1]).join(parts[0]);
    if request.method == "PUT" {
        fs::create_dir_all(root.join(parts[1])).unwrap();
        fs::write(path, content).unwrap();
        return ("201 Created".into(), Vec::new());
    }
    let range = request.headers.get("range").filter(|_| !state.ignores_ranges);
    match (fs::read(path), range) {
        (Err(_), _) => ("404 Not Found".into(), b"no such object".into()),
        (Ok(data), None) => ("200 OK".into(), data),
        (Ok(data), Some(range)) => {
            let start = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
            let range = format!("bytes {start}-{}/{}", data.len() - 1, data.len());
            (format!("206 Partial Content\ncontent-range: {range}"), data[start..].to_vec())
        }
    }
}

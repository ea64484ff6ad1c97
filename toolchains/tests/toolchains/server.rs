//! An HTTP server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub struct Request {
    pub path: String,
    /// With names in lower case.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
    /// How many came before it.
    pub number: usize,
    pub stream: TcpStream,
}

impl Request {
    pub fn has(&self, header: &str) -> bool {
        self.headers.iter().any(|line| line == header)
    }

    /// `status` may go on with header lines. Less than `length` makes a cut connection.
    pub fn send(&mut self, status: &str, length: usize, body: &[u8]) {
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        let _ = self.stream.write_all(&[head.as_bytes(), body].concat());
    }

    pub fn reply(&mut self, status: &str, body: &[u8]) {
        self.send(status, body.len(), body);
    }
}

impl Server {
    pub fn new(answer: impl Fn(&mut Request) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let mut lines = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let Some(path) =
                    lines.next().and_then(|line| Some(line.split(' ').nth(1)?.to_owned()))
                else {
                    continue;
                };
                let lower = |line: String| {
                    line.split_once(':')
                        .map(|(name, rest)| format!("{}:{rest}", name.to_lowercase()))
                };
                let headers: Vec<_> = lines.filter_map(lower).collect();
                let length = headers.iter().find_map(|it| it.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                reader.read_exact(&mut body).unwrap();
                let mut requests = requests.lock().unwrap();
                let mut request = Request { path, headers, body, number: requests.len(), stream };
                let answer = answer.clone();
                requests.push(request.path.clone());
                std::thread::spawn(move || answer(&mut request));
            }
        });
        server
    }

    pub fn of_folder(folder: &Path) -> Self {
        let folder = folder.to_owned();
        Self::new(move |request| {
            // As S3 does.
            let path = request.path[1..].split('?').next().unwrap().replace('+', " ");
            match std::fs::read(folder.join(path.replace("%2B", "+"))) {
                Ok(content) => request.reply("200 OK", &content),
                Err(_) => request.reply("404 Not Found", b""),
            }
        })
    }

    /// The paths that were asked for.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

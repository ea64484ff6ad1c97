//! Runners that share a cache with no gRPC server: a folder, the HTTP layout, and a real SeaweedFS as S3.

use std::net::TcpStream;
use std::path::Path;

use super::weed::{SECRET, Weed};
use super::{Cache, HIT, UNIQUE, check_noise, declare_noise, genrules, warnings};
use crate::harness::{Run, Running, Workspace, wait_until};

/// A workspace that several runners have checked out, and the variables that name their cache.
pub struct Runners<'a> {
    pub ws: &'a Workspace,
    pub env: Vec<(&'static str, String)>,
}

/// A way to reach the objects of a cache, by names such as `cas/HASH`, behind hbuild's back.
pub trait Tamper {
    fn names(&self, table: &str) -> Vec<String>;
    fn read(&self, name: &str) -> Vec<u8>;
    /// `None` removes it.
    fn write(&self, name: &str, content: Option<&[u8]>);
}

impl Runners<'_> {
    /// Starts hbuild on the runner of this name, which has a store of its own.
    pub fn start(&self, runner: &str, args: &str) -> Running {
        self.ws.start_under(&[], args, |command| {
            command.env("HBUILD_STORE", self.ws.outside(&format!("runner-{runner}")));
            command.envs(self.env.clone())
        })
    }

    /// Expects success, and that many warnings, in a checkout without outputs.
    #[track_caller]
    pub fn build(&self, runner: &str, args: &str, warned: usize) -> Run {
        let _ = std::fs::remove_dir_all(self.ws.path("hbuild-out"));
        let run = self.start(runner, args).finish().succeeds();
        assert_eq!(warnings(&run), warned, "{}", run.stderr);
        run
    }

    /// The same runners, with another value for a variable.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        Self { ws: self.ws, env: [&self.env[..], &[(name, value.to_owned())]].concat() }
    }

    /// Has three runners fill the cache at once, and a fourth take all from it.
    pub fn share(&self) {
        declare_noise(self.ws, "big", 3 << 20);
        // With no large blob of its own, `top` would be whole again once `big` was uploaded anew.
        self.ws.genrule(
            "top",
            &[":big"],
            "cd $OUT; mkdir sub; cp $1/noise .; echo 1 > sub/one; cat sub/one noise > longer",
        );
        self.ws.symlink("top.seed", "big.seed");
        for running in ["a", "b", "c"].map(|runner| self.start(runner, ":top")) {
            let run = running.finish().succeeds();
            assert_eq!(warnings(&run), 0, "{}", run.stderr);
        }
        self.assert_shared("d");
    }

    #[track_caller]
    fn assert_shared(&self, runner: &str) {
        let run = self.build(runner, ":top", 0);
        assert_eq!((genrules(&run, HIT), run.labels("ran")), (vec!["//:big", "//:top"], vec![]));
        self.check_top();
    }

    fn check_top(&self) {
        check_noise(self.ws, "top");
        assert_eq!(self.ws.output("top/sub/one"), "1\n");
    }

    /// After [`Self::share`], harms all blobs or all results. One build must then mend the cache.
    pub fn heal(&self, objects: &dyn Tamper) {
        let flip: fn(Vec<u8>) -> _ = |mut data| {
            let middle = data.len() / 2;
            data[middle] ^= 1;
            Some(data)
        };
        let harms = [("cas", flip, true), ("cas", |_| None, false), ("ac", flip, true)];
        for (round, (table, harm, is_warned_of)) in harms.into_iter().enumerate() {
            for name in objects.names(table) {
                objects.write(&name, harm(objects.read(&name)).as_deref());
            }
            let healing = self.build(&format!("healer-{round}"), ":top", is_warned_of.into());
            assert_eq!(healing.ran("genrule"), 2, "{}", healing.stderr);
            self.check_top();
            self.assert_shared(&format!("witness-{round}"));
        }
    }

    /// A list of keys takes only what was signed, and a cache's results count only where it is named.
    fn keep_trust(&self) {
        self.ws.genrule("x", &[], UNIQUE);
        let public = self.ws.build("key generate ../key.pem").stdout;
        let strict = format!(":x --trusted-key {public}");
        self.build("unsigned", ":x", 0);
        assert_eq!(self.build("lax", ":x", 0).ran("genrule"), 0);
        assert_eq!(self.build("lax", ":x --remote=", 0).ran("genrule"), 1);
        let signed = self.build("signer", &format!("{strict} --signing-key ../key.pem"), 0);
        assert_eq!(signed.ran("genrule"), 1);
        assert_eq!(self.build("strict", &strict, 0).digest("//:x"), signed.digest("//:x"));
    }
}

/// A folder in which each table's files lie at any depth.
impl Tamper for std::path::PathBuf {
    fn names(&self, table: &str) -> Vec<String> {
        fn below(path: &Path) -> Vec<String> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
                Err(_) => vec![path.display().to_string()],
            }
        }
        below(&self.join(table))
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs_err::read(name).unwrap()
    }

    fn write(&self, name: &str, content: Option<&[u8]>) {
        content.map_or_else(|| fs_err::remove_file(name), |it| fs_err::write(name, it)).unwrap();
    }
}

impl Weed {
    /// The body of the filer's answer, if that is a success.
    fn ask(&self, method: &str, path: &str, body: &[u8]) -> Option<Vec<u8>> {
        #[expect(deprecated, reason = "the client wants a provider, though it speaks no TLS here")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build();
        let url = format!("http://{}/buckets/{path}", self.filer);
        let request = client.unwrap().request(method.parse().unwrap(), url).body(body.to_vec());
        let response = request.header("accept", "application/json").send().ok()?;
        Some(response.error_for_status().ok()?.bytes().ok()?.into())
    }
}

impl Tamper for Weed {
    fn names(&self, table: &str) -> Vec<String> {
        let listing = self.ask("GET", &format!("bucket/ci/{table}/?limit=1000"), b"").unwrap();
        let listing: serde_json::Value = serde_json::from_slice(&listing).unwrap();
        let name = |entry: &serde_json::Value| {
            entry["FullPath"].as_str().unwrap().replace("/buckets/", "")
        };
        listing["Entries"].as_array().unwrap().iter().map(name).collect()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.ask("GET", name, b"").unwrap()
    }

    fn write(&self, name: &str, content: Option<&[u8]>) {
        let method = if content.is_some() { "PUT" } else { "DELETE" };
        self.ask(method, name, content.unwrap_or_default()).unwrap();
    }
}

fn in_folder<'a>(ws: &'a Workspace, folder: &Path) -> Runners<'a> {
    Runners { ws, env: vec![("HBUILD_REMOTE", format!("file://{}", folder.display()))] }
}

#[test]
fn runners_share_a_folder() {
    let ws = Workspace::new();
    let runners = in_folder(&ws, &ws.outside("shared disk"));
    runners.share();
    runners.heal(&ws.outside("shared disk/hbuild-v1"));
    runners.keep_trust();
}

#[test]
fn a_folder_in_the_checkout_is_no_source_and_is_trimmed_and_restored() {
    let ws = Workspace::new();
    ws.write("src/file", "1");
    let runners = in_folder(&ws, &ws.path("src/cache"));
    let trim = |size: &str| {
        runners.build("unused", &format!("gc --remote {} --max-size {size}", runners.env[0].1), 0)
    };
    declare_noise(&ws, "old", 4 << 20);
    ws.genrule("new", &["src"], "find $SRCS -type f > $OUT/files");
    runners.build("a", ":old", 0);
    runners.build("a", ":new", 0);
    assert_eq!(ws.output("new/files").lines().count(), 1);

    // As a CI service may save and restore it: with no times, and in no order.
    ws.shell(
        "tar -c --mtime=@0 -f ../saved.tar src/cache; rm -r src/cache; tar -x -f ../saved.tar",
    );
    assert_eq!(runners.build("b", ":new", 0).ran("genrule"), 0);
    trim("4M").exits(0, &[]);
    assert!(!ws.outside("runner-unused").exists());
    assert_eq!(genrules(&runners.build("c", ":new :old", 0), "ran"), ["//:old"]);
    assert!(trim("0").stdout.contains("the cache takes 0 B"));
}

#[test]
fn runners_share_the_http_layout_of_our_server() {
    let ws = Workspace::new();
    let cache = Cache::start(&ws, "");
    let url = format!("http://127.0.0.1:{}/team", cache.port());
    let runners = Runners { ws: &ws, env: vec![("HBUILD_REMOTE", url)] };
    runners.share();
    cache.blob_files().iter().for_each(|file| fs_err::remove_file(file).unwrap());
    assert_eq!(runners.build("healer", ":top", 0).ran("genrule"), 2);
    runners.assert_shared("witness");
    runners.keep_trust();
}

#[test]
fn runners_share_a_bucket() {
    let weed = Weed::start(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool"));
    let ws = Workspace::new();
    let env = [
        ("HBUILD_REMOTE", "s3://bucket/ci"),
        ("AWS_ENDPOINT_URL", &format!("http://{}", weed.address)),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ];
    let runners =
        Runners { ws: &ws, env: env.map(|(name, value)| (name, value.to_owned())).into() };
    // The first write makes the bucket. The second is held up until the server has warmed up.
    for name in ["bucket/first", "bucket/second"] {
        wait_until(|| weed.ask("PUT", name, &[1; 100 << 10]).is_some());
    }
    wait_until(|| TcpStream::connect(&weed.address).is_ok());
    runners.share();
    runners.heal(&weed);
    runners.keep_trust();

    for (name, value, phrase) in [
        ("AWS_SECRET_ACCESS_KEY", "mistyped", "SignatureDoesNotMatch"),
        ("AWS_SECRET_ACCESS_KEY", "", "wants credentials"),
        ("HBUILD_REMOTE", "s3://absent", "does not exist"),
    ] {
        runners
            .with(name, value)
            .build(&format!("refused-{value}").replace('/', ""), ":x", 1)
            .exits(0, &[phrase]);
    }
    // Another service's bucket of the same name is another cache.
    let elsewhere = runners.with("AWS_ENDPOINT_URL", &format!("http://{}", weed.filer));
    assert_eq!(runners.build("d", ":top --offline", 0).ran("genrule"), 0);
    assert_eq!(elsewhere.build("d", ":top --offline", 0).ran("genrule"), 2);
    assert_eq!(ws.shell(&format!("grep -rlaF {SECRET} .. || true")), "");

    // Only the user can say where the keys go.
    let named_by_the_checkout = Runners { ws: &ws, env: runners.env[1..].to_vec() };
    ws.write("hbuild.toml", "remote.url = 's3://bucket/ci'");
    named_by_the_checkout.build("e", ":x", 1).exits(0, &["`hbuild trust`"]);
    ws.build("trust");
    named_by_the_checkout
        .build("f", ":x", 2)
        .exits(0, &["AWS login is not sent", "wants credentials"]);
}

#[test]
fn a_folder_that_only_the_checkout_names_needs_trust() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    let folder = ws.outside("shared");
    ws.write("hbuild.toml", format!("remote.url = 'file://{}'", folder.display()));
    ws.run(":x").exits(0, &["`hbuild trust`"]);
    assert!(!folder.exists());
    ws.build("trust");
    ws.build(":x");
    assert!(folder.exists());
}

#[test]
fn the_metadata_service_is_the_source_of_credentials_only_on_request() {
    let ws = Workspace::bare();
    let endpoint = ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1");
    let [enabled, disabled] = ["false", "true"].map(|value| ("AWS_EC2_METADATA_DISABLED", value));
    for (env, is_asked) in
        [(&[][..], false), (&[endpoint, disabled], false), (&[endpoint], true), (&[enabled], true)]
    {
        // `info` uses no network.
        let info = ws.start_under(&[], "info --remote s3://bucket", |it| it.envs(env.to_vec()));
        assert_eq!(
            info.finish().succeeds().stdout.contains("metadata service"),
            is_asked,
            "{env:?}"
        );
    }
}

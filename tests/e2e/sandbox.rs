//! What an action can and cannot do, in each sandbox, as root and as an ordinary user.

use std::fs::File;

use rustix::process::Signal;

use crate::harness::{Host, Run, Running, Server, User, Workspace, processes_named, wait_until};

/// Defines `try`, which records whether its argument, a piece of shell, worked.
const TRY: &str = r#"try() {
    (eval "$1") > /dev/null 2>&1 && status=0 || status=$?
    case $status in 0) echo yes ;; 127) echo "not found: $1" ;; *) echo no ;; esac >> "$OUT/tried"
}"#;

struct Trial {
    ws: Workspace,
    /// Whether its rule has no toolchain, and uses the host's tools.
    host_tools: bool,
}

/// Runs `test` for each user in each sandbox.
#[expect(clippy::print_stdout, reason = "a failing test then shows which case failed")]
fn everywhere(test: impl Fn(&Trial)) {
    for user in [User::Root, User::Ordinary] {
        let hosts = Host::SIMULATED.map(|host| (host, false));
        for (host, host_tools) in hosts.into_iter().chain([(Host::Ordinary, true)]) {
            println!("as {user:?} on {host:?}, with the host's tools: {host_tools}");
            test(&Trial { ws: Workspace::new().run_by(user).on(host), host_tools });
        }
    }
}

impl Trial {
    /// Declares `//:x` to run `script`, with `data` in `$data` and in the file `$input`, and
    /// BusyBox at `$busybox`. As a file's content, a host path reaches the action unchanged.
    fn declare(&self, data: &str, script: &str, attributes: &str) {
        self.ws.write("data", data);
        self.ws.shell("cp tools/root/usr/bin/busybox .");
        let toolchain = if self.host_tools { "" } else { r#"toolchain = "//tools:sh", "# };
        let cmd = format!("{TRY}\nset -- $SRCS; input=$1 busybox=$2 data=$(cat $1)\n{script}");
        let srcs = r#"srcs = ["data", "busybox"]"#;
        self.ws.write(
            "BUILD",
            format!("genrule(name = 'x', {toolchain}{srcs}, cmd = {cmd:?}, {attributes})"),
        );
    }

    fn args(&self) -> &'static str {
        if self.host_tools { "//:x --sandbox=landlock" } else { "//:x" }
    }

    fn build(&self) -> Run {
        self.ws.build(self.args())
    }

    /// Expects each attempt to work or not, as its flag says.
    #[track_caller]
    fn expect(&self, data: &str, attempts: &[(&str, bool)]) {
        let script: Vec<_> =
            attempts.iter().map(|(attempt, _)| format!("try '{attempt}'")).collect();
        self.declare(data, &script.join("\n"), "");
        self.build();
        let tried = self.ws.output("x/tried");
        let seen: Vec<_> =
            attempts.iter().map(|(attempt, _)| *attempt).zip(tried.lines()).collect();
        let word = |&(attempt, works): &(_, bool)| (attempt, if works { "yes" } else { "no" });
        assert_eq!(seen, attempts.iter().map(word).collect::<Vec<_>>());
    }

    /// A command that runs for ever, and that no other test runs.
    fn sleeper(&self) -> String {
        format!("sleep 9999.{}", self.ws.token)
    }

    /// Starts an action with a child, and another that left its session and lost its parent.
    fn start_sleepers(&self, attributes: &str) -> Running {
        let script =
            format!("({0} &) ; (trap '' TERM INT HUP; setsid {0} &) ; {0}", self.sleeper());
        self.declare("", &format!("echo started; {script}"), attributes);
        self.ws.start(self.args())
    }

    fn sleepers(&self) -> usize {
        processes_named(&self.sleeper()).len()
    }
}

#[test]
fn inputs_are_read_only() {
    everywhere(|trial| {
        trial.expect(
            "original",
            &[
                ("cat $input", true),
                ("echo changed > $input", false),
                ("rm -f $input", false),
                ("mv $input $OUT/moved", false),
                ("ln $input $OUT/linked", false),
                ("touch $input.new", false),
                ("cp $input $TMPDIR/copy && echo more >> $TMPDIR/copy", true),
            ],
        );
        assert_eq!(trial.ws.read("data"), "original");
    });
}

#[test]
fn undeclared_files_are_out_of_reach() {
    everywhere(|trial| {
        trial.ws.write("undeclared", "secret");
        trial.expect(
            trial.ws.root.to_str().unwrap(),
            &[
                ("cat $data/undeclared", false),
                ("ls $data", false),
                ("touch $data/new", false),
                ("cat ${input%/*}/undeclared", false),
                ("cat /proc/1/root$data/undeclared", false),
                ("test -e $data/undeclared", trial.host_tools),
            ],
        );
    });
}

#[test]
fn the_store_cannot_be_altered() {
    everywhere(|trial| {
        trial.expect(
            trial.ws.store.to_str().unwrap(),
            &[
                ("touch $data/planted", false),
                ("echo >> $data/v1/index.sqlite", false),
                ("mv $data/v1/blobs $OUT", false),
            ],
        );
        assert!(trial.ws.store.join("v1/index.sqlite").is_file());
        assert_eq!(trial.build().ran("genrule"), 0);
    });
}

#[test]
fn the_only_network_is_the_actions_own_loopback() {
    everywhere(|trial| {
        trial.ws.write(trial.ws.outside("served/data"), "served");
        let server = Server::start(trial.ws.outside("served"));
        let get = "$busybox wget -q -O - http://127.0.0.1:$data/data";
        let serve_and_get = format!("$busybox httpd -p 127.0.0.1:$data -h ${{input%/*}} && {get}");
        trial
            .expect(&server.port.to_string(), &[(get, false), (&serve_and_get, !trial.host_tools)]);
        assert_eq!(server.connections(), 0);
        assert_eq!(
            trial.ws.shell(&format!("./busybox wget -Y off -q -O - {}/data", server.url())),
            "served"
        );
    });
}

#[test]
fn nothing_is_inherited_from_the_caller() {
    everywhere(|trial| {
        let script = "env > $OUT/env; umask > $OUT/umask; cat > $OUT/stdin; try 'cat <&8'";
        trial.declare("secret", script, "");
        let wrapper = ["sh", "-c", r#"umask 077; exec "$0" "$@" 8< data"#];
        let stdin = File::open(trial.ws.path("data")).unwrap();
        let running = trial.ws.start_under(&wrapper, trial.args(), |command| {
            command.env("HIPCC_COMPILE_FLAGS_APPEND", "secret").env("TZ", "secret").stdin(stdin)
        });
        running.finish().succeeds();
        let env = trial.ws.output("x/env");
        assert!(env.contains("TZ=UTC\n") && !env.contains("secret"), "{env}");
        assert_eq!(
            ["x/umask", "x/stdin", "x/tried"].map(|file| trial.ws.output(file)),
            ["0022\n", "", "no\n"]
        );
    });
}

#[test]
fn every_user_host_and_store_gives_an_action_the_same_world() {
    let world = |user, host| {
        let ws = Workspace::new().run_by(user).on(host);
        ws.write("a", "");
        let look =
            "id -u; id -g; hostname; pwd; env | sort; stat -c '%n %u %a %Y' $SRCS /bin/sh / /build";
        ws.genrule("x", &["a"], &format!("({look}) > $OUT/world"));
        let run = ws.build("//:x -j 2");
        (ws.output("x/world"), run.digest("//:x").to_owned())
    };
    let first = world(User::Root, Host::Ordinary);
    for host in Host::SIMULATED {
        assert_eq!(world(User::Root, host), first, "{host:?}");
        assert_eq!(world(User::Ordinary, host), first, "{host:?}");
    }
}

#[test]
fn no_process_outlives_a_success() {
    everywhere(|trial| {
        let script = format!(
            "mkfifo $TMPDIR/up; (setsid {} > $TMPDIR/up &); : < $TMPDIR/up",
            trial.sleeper()
        );
        trial.declare("", &script, "");
        trial.build();
        assert_eq!(trial.sleepers(), 0);
    });
}

#[test]
fn no_process_outlives_a_time_out() {
    everywhere(|trial| {
        trial.start_sleepers("timeout = 1").finish().exits(1, &["time-out of 1 s", "hint:"]);
        assert_eq!(trial.sleepers(), 0);
    });
}

#[test]
fn no_process_and_no_scratch_outlives_ctrl_c() {
    everywhere(|trial| {
        let mut running = trial.start_sleepers("");
        running.wait_for(|_| trial.sleepers() == 3);
        running.signal(Signal::INT);
        running.finish().exits(130, &["interrupted"]);
        assert_eq!(trial.sleepers(), 0);
        assert_eq!(trial.ws.store.join("v1/tmp").read_dir().unwrap().count(), 0);
    });
}

#[test]
fn no_process_outlives_a_killed_hbuild_and_the_next_one_cleans_up() {
    everywhere(|trial| {
        let mut running = trial.start_sleepers("");
        running.wait_for(|_| trial.sleepers() == 3);
        running.signal(Signal::KILL);
        assert_eq!(running.finish().status, None);
        wait_until(|| trial.sleepers() == 0);
        trial.expect("", &[("true", true)]);
        assert_eq!(trial.ws.store.join("v1/tmp").read_dir().unwrap().count(), 0);
    });
}

#[test]
fn the_hosts_tools_are_announced_once_and_used_only_when_asked_for() {
    let ws = Workspace::new();
    ws.declare("[genrule(name = n, cmd = 'echo %s > $OUT/x' % n) for n in ['a', 'b']]");
    ws.genrule("pinned", &[], "true");
    assert_eq!(ws.build("--sandbox=landlock :a :b").stderr.matches("weaker").count(), 1);
    assert_eq!(ws.build("--sandbox=landlock :a :b").ran("genrule"), 0);
    ws.run(":a").exits(2, &["no toolchain", "--sandbox=landlock"]);
    assert!(!ws.build("--sandbox=landlock :pinned").stderr.contains("weaker"));
    assert_eq!(ws.build(":pinned").ran("genrule"), 0);
}

#[test]
fn the_toolchain_is_read_only_even_to_root() {
    for host in Host::SIMULATED {
        let trial = Trial { ws: Workspace::new().run_by(User::Root).on(host), host_tools: false };
        trial.expect(
            "",
            &[
                ("touch /usr/bin/new", false),
                ("chmod 700 /usr/bin/busybox", false),
                ("rm /usr/bin/cat", false),
                ("mount -o remount,rw /", false),
                ("/usr/bin/cat /dev/null", true),
            ],
        );
    }
}

#[test]
fn an_action_does_not_inherit_the_allocators_ban_on_huge_pages() {
    rustix::thread::disable_transparent_huge_pages(false).unwrap();
    let ours = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = ours.lines().find(|line| line.starts_with("THP_enabled")).unwrap();
    let ws = Workspace::new();
    ws.genrule("x", &[], "grep THP_enabled /proc/self/status > $OUT/line");
    ws.build("//:x");
    assert_eq!(ws.output("x/line").trim_end(), allowed);
}

//! What a test gets of a GPU. The host is made up, so these show what reaches the sandbox and the
//! key, not that a driver works there.

use rustix::process::{Signal, kill_process};

use super::{sh_test, verdicts};
use crate::harness::{Run, Running, Workspace, processes_named};
use crate::offload::compiles;

/// A workspace with the parts of a driver beside it.
fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.write("host.sh", include_str!("host.sh"));
    ws.write("tools/root/usr/lib/libcuda.so.1", "the toolchain's");
    let header = &fs_err::read(ws.path("tools/root/usr/bin/busybox")).unwrap()[..20];
    for name in ["libcuda.so.580.1", "libnvidia-ml.so.1", "libunrelated.so.1"] {
        ws.write(ws.outside("driver").join(name), [header, b"\nthe host's\n"].concat());
    }
    ws.symlink(ws.outside("driver/libcuda.so.1"), "libcuda.so.580.1");
    ws.write(ws.outside("driver32/libcuda.so.1"), b"\x7fELF\x01 for another processor");
    ws
}

/// Starts hbuild on the host of `host.sh`, with the assignments `env`.
fn start(ws: &Workspace, env: &[&str], args: &str) -> Running {
    let path = format!("LD_LIBRARY_PATH={0}32:{0}", ws.outside("driver").display());
    let host = [&path, "unshare", "--user", "--map-root-user", "--mount", "sh", "host.sh"];
    ws.start_under(&[env, &host].concat(), args, |command| command)
}

#[track_caller]
fn test(ws: &Workspace, env: &[&str], args: &str) -> Run {
    start(ws, env, args).finish().succeeds()
}

#[test]
fn a_test_gets_what_its_gpu_needs_and_no_more() {
    let ws = workspace();
    let common = "
        list() { echo $(ls $1); }
        refused() { if (echo 1 >$1) 2>/dev/null; then exit 1; fi; }
        controls() { echo >$1; busybox stty -F $1 2>&1 | grep 'Inappropriate ioctl'; }
        set -x; [ ! -e /sys/firmware ]; refused /proc/sys/kernel/hostname";
    let nvidia = r#"
        [ "$(list /dev)" = "fd full null nvidia-uvm nvidia0 nvidiactl random shm stderr stdin stdout urandom zero" ]
        controls /dev/nvidia0; controls /dev/nvidiactl
        [ "$(list /usr/lib)" = "libcuda.so.1 libcuda.so.580.1 libnvidia-ml.so.1" ]
        grep "the host's" /usr/lib/libcuda.so.1; refused /usr/lib/libcuda.so.1
        grep 0x2330 /sys/bus/pci/devices/*/device; refused /sys/module/nvidia/version
        echo named >/proc/self/comm
        grep -e ' /proc/sys proc ro,' -e ' /proc proc ro ' /proc/mounts
        [ "$CUDA_VISIBLE_DEVICES" = 0 ]; [ -z "$LD_LIBRARY_PATH" ]"#;
    let amd = r#"
        controls /dev/kfd; controls /dev/dri/renderD128; [ "$(list /dev/dri)" = renderD128 ]
        grep simd_count /sys/class/kfd/kfd/topology/nodes/1/properties
        [ ! -e /dev/nvidia0 ]; grep toolchain /usr/lib/libcuda.so.1"#;
    let none = r#"
        [ ! -e /dev/kfd ]; [ ! -e /dev/nvidia0 ]; [ ! -e /sys ]; refused /proc/self/comm
        grep toolchain /usr/lib/libcuda.so.1; [ -z "$CUDA_VISIBLE_DEVICES" ]"#;
    for (name, gpu, cmd) in [("amd", "amd", amd), ("none", "", none), ("nvidia", "nvidia", nvidia)]
    {
        sh_test(&ws, name, &format!("gpu = {gpu:?}"), &format!("{common}{cmd}"));
    }
    let run = test(&ws, &["CUDA_VISIBLE_DEVICES=0"], "test //...");
    assert_eq!(verdicts(&run), ["PASS //:amd", "PASS //:none", "PASS //:nvidia"]);
    assert!(run.stdout.contains("on AMD gfx90a (0x740f); driver 580.1"), "{}", run.stdout);

    ws.genrule("look", &[], "[ ! -e /dev/kfd ]");
    test(
        &ws,
        &[],
        "run :look --program cat -- /sys/module/nvidia/version /sys/module/amdgpu/version",
    );
    test(
        &ws,
        &[],
        "run :look --program head -- -c1 /dev/kfd /dev/nvidia0 /usr/lib/libnvidia-ml.so.1",
    );
    test(&ws, &[], "develop :look -- head -c1 /dev/kfd /dev/nvidia0 /usr/lib/libnvidia-ml.so.1");
}

#[test]
fn a_pass_holds_for_one_model_and_driver_and_a_skip_for_none() {
    let ws = workspace();
    sh_test(&ws, "amd", r#"gpu = "amd""#, "true");
    sh_test(&ws, "nvidia", r#"gpu = "nvidia""#, "true");
    let skips = |list: &str| {
        let run = test(&ws, &[&format!("CUDA_VISIBLE_DEVICES={list}")], "test //...");
        assert_eq!(verdicts(&run), ["SKIP //:amd", "SKIP //:nvidia"]);
        assert!(run.stdout.contains("hides every GPU"));
    };
    skips("");
    for (env, ran) in [("A=", 2), ("A=1", 0), ("MODEL=9013", 2), ("DRIVER=590.2", 2)] {
        assert_eq!(test(&ws, &[env], "test //...").ran("test"), ran, "{env}");
    }
    ["-1", "1,0"].into_iter().for_each(skips);
    let run = ws.start_under(&["CUDA_VISIBLE_DEVICES="], "test //...", |command| command).finish();
    assert_eq!(verdicts(&run.exits(0, &["2 skipped"])), ["SKIP //:amd", "SKIP //:nvidia"]);
}

#[test]
fn a_gpu_does_not_change_the_compiles_of_a_check_step() {
    let ws = workspace().with_rocm(&["5.7"]);
    ws.write("src/a.c", format!("char id[] = \"{}\"; int main() {{ return 0; }}", ws.token));
    ws.write(
        "src/Makefile",
        "a: a.o\ncheck: a\n\t./a && ls /dev/nvidia0 /usr/lib/*/libcuda.so.1\n",
    );
    ws.declare(r#"make(name = "a", src = "src", outputs = {"a": "bin"}, check_gpu = "nvidia", toolchain = "//rocm:5.7")"#);
    assert_eq!(compiles(&ws.build(":a")), 1);
    let run = test(&ws, &[], "test :a");
    assert_eq!((run.ran("test"), compiles(&run)), (1, 0));
}

#[test]
fn gpu_tests_take_turns() {
    let ws = workspace();
    let sleeper = |name: &str| format!("sleep 9999.{}{name}", ws.token);
    for (name, gpu) in [("1", "amd"), ("2", "nvidia"), ("3", "")] {
        sh_test(&ws, name, &format!("gpu = {gpu:?}"), &format!("{} || true", sleeper(name)));
    }
    let on_gpu = || [processes_named(&sleeper("1")), processes_named(&sleeper("2"))].concat();
    let mut running = start(&ws, &[], "test -j 4 //...");
    running.wait_for(|_| !on_gpu().is_empty() && !processes_named(&sleeper("3")).is_empty());
    kill_process(processes_named(&sleeper("3"))[0], Signal::TERM).unwrap();
    running.wait_for(|running| running.stderr().contains("//:3 test ("));
    let [first] = on_gpu()[..] else { panic!("two tests have the GPU") };
    kill_process(first, Signal::TERM).unwrap();
    running.wait_for(|_| matches!(on_gpu()[..], [second] if second != first));
    kill_process(on_gpu()[0], Signal::TERM).unwrap();
    assert_eq!(running.finish().succeeds().ran("test"), 3);
}

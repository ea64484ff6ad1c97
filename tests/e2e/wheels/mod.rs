//! `python_wheel`: one CUDA extension module under each backend, judged by pip and auditwheel.

use std::env::consts::ARCH;

use crate::harness::{Server, Workspace};
use crate::packages::{assert_holds, packages};

const TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool");

/// Its version and its data file come from git.
const PURE: &str = "project = { name = 'pure', dynamic = ['version'] }
tool.setuptools.packages = ['pure']
tool.setuptools_scm = {}";

/// Wheels with the same requirements share one root. `pure` is small enough to verify.
const RULES: &str = r#"
def wheel(name, subdir, toolchain = ":cuda", **more):
    python_wheel(name = name, src = "src", subdir = subdir, toolchain = toolchain, namespace = "adder",
        build_requires = ["meson-python", "scikit-build-core", "setuptools"], **more)
wheel("cmake", "cmake", config_settings = {"wheel.build-tag": "7", "cmake.define.NOTE_URL": NOTE})
wheel("meson", "meson", check = "python -c 'import adder'")
wheel("linux", "setuptools")
wheel("external", "setuptools", external_libraries = ["libcudart.so.*"])
wheel("deaf", "setuptools", gpus = ["sm_80"])
toolchain(name = "old", layers = [":cuda"], env = {"HBUILD_GLIBC": "2.17"})
wheel("too-new", "empty", ":old", gpus = [], post_build = "echo 'int main() {}' | gcc -xc - -o $OUT/tool")
wheel("needy", "needy")
wheel("torch", "torch")
apt_packages(name = "shell", packages = ["coreutils", "dash"])
toolchain(name = "small", layers = [":shell"])
python_wheel(name = "pure", src = ".", toolchain = ":small", build_requires = ["setuptools-scm"])"#;

#[test]
fn each_backend_gives_a_wheel_with_a_true_tag() {
    let ws = Workspace::bare().with_cuda();
    ws.shell(concat!("cp -R '", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/wheels' src"));
    ws.write("pyproject.toml", PURE);
    ws.write("pure/__init__.py", "");
    ws.write("pure/data.txt", "");
    ws.write("build/lib/stale.py", "");
    ws.write("src/empty/setup.py", "import setuptools\nsetuptools.setup(name='empty')");
    ws.write(
        "src/torch/setup.py",
        "import os\nraise SystemExit(os.environ['TORCH_CUDA_ARCH_LIST'])",
    );
    let needs = "requires = ['setuptools<40', 'Torch[extra]>=2', 'ninja']";
    ws.write("src/needy/pyproject.toml", format!("[build-system]\n{needs}"));
    ws.write("served/note.txt", "fetched\n");
    let server = Server::start(ws.path("served"));
    ws.declare(&format!("NOTE = '{}/note.txt'{RULES}", server.url()));
    ws.build("lock");
    ws.write(".gitignore", "hbuild-out\n");
    ws.shell(
        "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm a; git tag v1",
    );
    let built = ws.build("--sm 90 :cmake :meson :linux :external :pure");
    assert_holds(&built.stderr, &[r#"`external_libraries = ["libcudart.so.13"]`"#]);
    assert!(built.labels("failed").is_empty());
    ws.build("--sm 90 test :meson");
    let wheel = |target: &str| format!("hbuild-out/{target}/{}", packages(&ws, target)[0]);
    let tag = format!("manylinux_2_34_{ARCH}");
    assert_eq!(packages(&ws, "cmake"), [format!("adder-1.2-7-cp310-abi3-{tag}.whl")]);
    assert_eq!(packages(&ws, "meson"), [format!("adder-2-cp312-cp312-{tag}.whl")]);
    assert_eq!(packages(&ws, "linux"), [format!("adder-3-cp312-cp312-linux_{ARCH}.whl")]);
    assert_eq!(
        packages(&ws, "external"),
        [format!("adder-3-cp312-cp312-manylinux_2_17_{ARCH}.whl")]
    );
    assert_eq!(packages(&ws, "pure"), ["pure-1-py3-none-any.whl"]);
    let listed = ws.shell(&format!("python3 -m zipfile -l {}", wheel("pure")));
    assert!(listed.contains("pure/data.txt") && !listed.contains("stale"), "{listed}");

    let auditwheel = ws.shell(&format!("'{TOOL}' auditwheel"));
    for (target, tag) in [("cmake", &*tag), ("meson", &*tag), ("linux", "linux_")] {
        let said = ws.shell(&format!("'{auditwheel}' show {} | tr '\\n' ' '", wheel(target)));
        assert_holds(&said, &[&format!("following platform tag: \"{tag}")]);
    }
    let python = auditwheel.strip_suffix("auditwheel").unwrap().to_owned() + "python";
    let cmake = wheel("cmake");
    ws.shell(&format!(
        "'{python}' -m pip install --quiet --no-index --target site {cmake}
        cd site; '{python}' -c 'import adder; adder.add(1, 2)'"
    ));
    assert_eq!(ws.read("site/note.txt"), "fetched\n");
    assert!(!ws.shell("readelf -d site/*.so").contains("PATH"));
    ws.shell("grep -q /tmp/tmp0000000 site/*.so");
    assert_holds(&ws.build(&format!("inspect {cmake}")).stdout, &["sm_90"]);
    let bill = ws.read(format!("{cmake}.spdx.json"));
    assert_holds(&bill, &[r#""name": "Adder""#, r#""MIT""#, "pkg:conda/scikit-build-core@"]);
    assert_holds(&ws.build(&format!("verify {}", wheel("pure"))).stdout, &[": identical"]);

    let refused = |target: &str| ws.run(&format!("--sm 90 {target}"));
    refused(":deaf").exits(2, &["it lacks sm_80", ".so has compute_90, sm_90"]);
    refused(":too-new").exits(2, &["/tool needs __libc_start_main@GLIBC_2.34", "glibc 2.17"]);
    refused(":needy").exits(1, &[r#"add "setuptools<40", "pytorch>=2" to `build_requires`"#]);
    ws.run("--sm 80,86,90a-real :torch").exits(1, &["8.0;8.6+PTX;9.0a\n"]);
}

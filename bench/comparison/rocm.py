"""The examples' ROCm, for hbuild and as a root that the peers run in."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from measure import Cost, Word, discard, expect, run, write
from rig import CHECKOUT, Rig, tool

TOOLCHAIN = "//rocm:rocm-5.7"
COMPILERS = "/usr/lib/llvm-17/bin"
CCACHE = "/opt/ccache/bin/ccache"
# A file of the toolchain. An action would see the shim in place of a compiler.
SAMPLE = "usr/lib/llvm-17/bin/clang-tblgen"

# The LLVM of each version.
LLVM = {"5.7": "17", "7.2": "22"}

ENTER = """\
root=$0 work=$1 ccache=$2
shift 2
mkdir -p "$root"/{build,dev,opt/ccache,proc,tmp}
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount --bind "$work" "$root/build"
mount --bind "$ccache" "$root/opt/ccache"
exec unshare --root "$root" --wd /build env -i "$@"
"""


def variables(version: str) -> list[str]:
    """What `rocm_toolchain` gives to actions."""
    compilers = f"/usr/lib/llvm-{LLVM[version]}/bin"
    return [
        f"CC={compilers}/clang",
        "CMAKE_PREFIX_PATH=/usr:/opt/rocm",
        f"HIPCXX={compilers}/clang++",
        "HIP_PLATFORM=amd",
        "HOME=/tmp",
        f"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:{compilers}",
    ]


def copy_examples(folder: Path) -> Path:
    """A new copy of the examples, whose `//ready:size` needs the toolchain and does next to nothing."""
    workspace = folder / "examples"
    discard(workspace)
    shutil.copytree(CHECKOUT / "examples", workspace, ignore=shutil.ignore_patterns("hbuild-out"))
    command = f"wc -c </{SAMPLE} >$OUT/size"
    write(workspace / "ready/BUILD", f'genrule(name = "size", cmd = "{command}", toolchain = "{TOOLCHAIN}")\n')
    return workspace


@contextmanager
def one_more_package(rig: Rig, workspace: Path) -> Iterator[None]:
    """Adds jq, which no build here uses, to the toolchain of a copy of the examples, and downloads it."""
    recipe = workspace / "rocm/BUILD"
    originals = {path: path.read_text() for path in [recipe, workspace / "hbuild.lock"]}
    recipe.write_text(originals[recipe].replace('packages = ["librocm-smi-dev"]', 'packages = ["jq", "librocm-smi-dev"]'))
    try:
        expect(recipe.read_text() != originals[recipe], "the toolchain has got another package")
        rig.command(workspace, "lock", TOOLCHAIN)
        rig.command(workspace, "fetch", TOOLCHAIN)
        yield
    finally:
        for path, text in originals.items():
            path.write_text(text)


@cache
def shared_workspace(rig: Rig) -> Path:
    """Its store outlives a run in a kept folder, so no row that starts cold may use it."""
    return copy_examples(rig.folder / "rocm")


@cache
def packages(rig: Rig) -> Path:
    """The toolchain's downloads, as `--vendor` takes them."""
    folder = rig.fresh("rocm/packages")
    rig.command(shared_workspace(rig), "vendor", TOOLCHAIN, "--output", folder)
    return folder


@cache
def root(rig: Rig, version: str) -> Path:
    rig.command(shared_workspace(rig), f"//rocm:rocm-{version}")
    return shared_workspace(rig) / f"hbuild-out/rocm/rocm-{version}"


@dataclass(frozen=True)
class Inside:
    """Runs shell scripts in the toolchain, with `folder` at /build. It confines nothing."""

    rig: Rig
    folder: Path
    version: str = "5.7"

    def enter(self) -> list[Word]:
        toolchain = root(self.rig, self.version)
        script: list[Word] = ["bash", "-ec", ENTER, toolchain, self.folder, tool("ccache").parents[1]]
        # ccache cannot tell by its name that hipcc is Clang.
        ccache = ["CCACHE_COMPILERTYPE=clang", "CCACHE_DIR=/build/ccache"]
        return ["unshare", "--map-root-user", "--mount", *script, *variables(self.version), *ccache]

    def run(self, script: str) -> str:
        return run([*self.enter(), "sh", "-ec", script]).stdout

    def timed(self, script: str) -> tuple[Cost, str]:
        return self.rig.timed(["sh", "-ec", script], self.folder, self.enter())

    def take_counters(self) -> dict[str, int]:
        """ccache's, since they were last taken."""
        lines = self.run(f"{CCACHE} --print-stats; {CCACHE} --zero-stats >/dev/null").splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}

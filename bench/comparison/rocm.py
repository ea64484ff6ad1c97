"""The examples' ROCm 5.7, for hbuild and as a root that the peers run in."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from measure import Cost, Word, discard, run, write
from rig import CHECKOUT, Rig, tool

TOOLCHAIN = "//rocm:rocm-5.7"
COMPILERS = "/usr/lib/llvm-17/bin"
CCACHE = "/opt/ccache/bin/ccache"
# A file of the toolchain. An action would see the shim in place of a compiler.
SAMPLE = "usr/lib/llvm-17/bin/clang-tblgen"

# What `rocm_toolchain` gives to actions.
VARIABLES = [
    f"CC={COMPILERS}/clang",
    "CMAKE_PREFIX_PATH=/usr:/opt/rocm",
    f"HIPCXX={COMPILERS}/clang++",
    "HIP_PLATFORM=amd",
    "HOME=/tmp",
    f"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:{COMPILERS}",
]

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


def copy_examples(folder: Path) -> Path:
    """A new copy of the examples, whose `//ready:size` needs the toolchain and does next to nothing."""
    workspace = folder / "examples"
    discard(workspace)
    shutil.copytree(CHECKOUT / "examples", workspace, ignore=shutil.ignore_patterns("hbuild-out"))
    command = f"wc -c </{SAMPLE} >$OUT/size"
    write(workspace / "ready/BUILD", f'genrule(name = "size", cmd = "{command}", toolchain = "{TOOLCHAIN}")\n')
    return workspace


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
def root(rig: Rig) -> Path:
    rig.command(shared_workspace(rig), TOOLCHAIN)
    return shared_workspace(rig) / "hbuild-out/rocm/rocm-5.7"


@dataclass(frozen=True)
class Inside:
    """Runs shell scripts in the toolchain, with `folder` at /build. It confines nothing."""

    rig: Rig
    folder: Path

    def enter(self) -> list[Word]:
        script: list[Word] = ["bash", "-ec", ENTER, root(self.rig), self.folder, tool("ccache").parents[1]]
        # ccache cannot tell by its name that hipcc is Clang.
        ccache = ["CCACHE_COMPILERTYPE=clang", "CCACHE_DIR=/build/ccache"]
        return ["unshare", "--map-root-user", "--mount", *script, *VARIABLES, *ccache]

    def run(self, script: str) -> str:
        return run([*self.enter(), "sh", "-ec", script]).stdout

    def timed(self, script: str) -> tuple[Cost, str]:
        return self.rig.timed(["sh", "-ec", script], self.folder, self.enter())

    def take_counters(self) -> dict[str, int]:
        """ccache's, since they were last taken."""
        lines = self.run(f"{CCACHE} --print-stats; {CCACHE} --zero-stats >/dev/null").splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}

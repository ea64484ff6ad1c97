"""The rows of RCCL, for both commands. Each build is made at most once, whichever rows ask for it."""

import json
import shlex
import shutil
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from measure import Cost, Word, discard, expect, run, write
from rig import CHECKOUT, JOBS, Report, Rig, edges_run
from rocm import (
    CCACHE,
    Inside,
    copy_examples,
    one_more_package,
    packages,
    shared_workspace,
)
from table import Line

FIRST, SECOND = "gfx90a", "gfx1030"
PATCH = CHECKOUT / "bench/rccl-host.patch"
PATCHED_TEXT = "the version needs somewhere to go"

# What the `cmake` rule and the example's `defines` pass.
DEFINES = (
    "-DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/opt/rocm -DCMAKE_SUPPRESS_REGENERATION=ON"
    " -DBUILD_FILE_REORG_BACKWARD_COMPATIBILITY=OFF -DBUILD_TESTS=OFF -DDEBIAN:BOOL=OFF -DROCM_PATH=/usr"
)
LAUNCHER = f"-DCMAKE_CXX_COMPILER_LAUNCHER={CCACHE}"
BUILD = f"cmake --build work --parallel {JOBS}; DESTDIR=/build/out cmake --install work"

STAND_IN = {
    "CMakeLists.txt": """\
# Built with hipcc, as RCCL is.
cmake_minimum_required(VERSION 3.16)
project(rccl CXX)
list(TRANSFORM GPU_TARGETS PREPEND --offload-arch=)
add_library(rccl SHARED src/init.cc src/kernel.cpp)
target_compile_options(rccl PRIVATE -fgpu-rdc ${GPU_TARGETS})
target_link_options(rccl PRIVATE -fgpu-rdc --hip-link ${GPU_TARGETS})
install(TARGETS rccl DESTINATION lib)
""",
    # RCCL's patch adds line 121.
    "src/init.cc": "#include <stdio.h>\n#define WARN puts\nvoid get(int *version) {\n" + "\n" * 117 + "}\n",
    "src/kernel.cpp": "#include <hip/hip_runtime.h>\n__global__ void twice(float *x) { *x *= 2; }\n",
}


@cache
def source_flags(rig: Rig) -> list[Word]:
    if not rig.stand_in:
        return []
    folder = rig.fresh("stand-in")
    for name, text in STAND_IN.items():
        write(folder / name, text)
    return ["--override-source", f"//rocm:rccl-src={folder}"]


def check_library(installed: Path, targets: list[str], patched: bool = False) -> None:
    library = (installed / "opt/rocm/lib/librccl.so").read_bytes()
    held = [target for target in (FIRST, SECOND) if f"hipv4-amdgcn-amd-amdhsa--{target}".encode() in library]
    expect(held == targets, f"the library in {installed} is for {targets}")
    expect((PATCHED_TEXT.encode() in library) == patched, f"the library in {installed} has its source's text")


def configure(targets: list[str], *more: str) -> str:
    lists = [f"'-D{name}={';'.join(targets)}'" for name in ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"]]
    cmake = ["cmake -S source -B work -G Ninja --no-warn-unused-cli", DEFINES, *lists, *more]
    return f"export CXX=hipcc HCC_AMDGPU_TARGET={','.join(targets)}; {' '.join(cmake)}"


class Ours:
    """hbuild's builds, in one store that starts with nothing but the toolchain and the source."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.workspace = rig, copy_examples(rig.fresh("rccl/hbuild"))
        rig.command(self.workspace, "//ready:size", "//rocm:rccl-src", "--vendor", packages(rig), *source_flags(rig))
        self.cold, self.cold_report = self.build([FIRST])
        expect(bool(self.cold_report.steps("^device-compile")), "hbuild compiled device code")

    def build(self, targets: list[str], patched: bool = False) -> tuple[Cost, Report]:
        built = self.rig.reported(self.workspace, "//rocm:rccl", "--gfx", ",".join(targets), *source_flags(self.rig))
        check_library(self.workspace / "hbuild-out/rocm/rccl", targets, patched)
        return built

    @cached_property
    def added(self) -> Cost:
        return self.build([FIRST, SECOND])[0]

    def dropped(self) -> Cost:
        # Going back to the first target would be one hit for the whole library.
        cost, report = self.build([SECOND])
        expect(len(report.steps("^build$")) == 1, "hbuild built the library again")
        return cost

    def with_one_more_package(self) -> Cost:
        with one_more_package(self.rig, self.workspace):
            cost, report = self.build([FIRST])
        expect(bool(report.steps("^toolchain$")), "hbuild made another toolchain")
        return cost

    def patched(self) -> tuple[Cost, Report]:
        recipe = self.workspace / "rocm/BUILD"
        original = recipe.read_text()
        shutil.copy(PATCH, recipe.parent)
        rule = f'patch(name = "rccl-patched", src = ":rccl-src", patches = ["{PATCH.name}"])\n'
        recipe.write_text(original.replace('src = ":rccl-src"', 'src = ":rccl-patched"') + rule)
        try:
            return self.build([FIRST], patched=True)
        finally:
            recipe.write_text(original)


@cache
def ours(rig: Rig) -> Ours:
    return Ours(rig)


def checkout(rig: Rig, name: str) -> Inside:
    rig.command(shared_workspace(rig), "//rocm:rccl-src", *source_flags(rig))
    folder = rig.fresh(f"rccl/{name}")
    shutil.copytree(shared_workspace(rig) / "hbuild-out/rocm/rccl-src", folder / "source", symlinks=True)
    return Inside(rig, folder)


@cache
def plain(rig: Rig) -> tuple[Inside, Cost, int]:
    """A cold build by cmake and ninja, its cost, and how many commands it took."""
    peer = checkout(rig, "ninja")
    cost, printed = peer.timed(f"{configure([FIRST])}; {BUILD}")
    check_library(peer.folder / "out", [FIRST])
    return peer, cost, edges_run(printed)


def name(rig: Rig) -> str:
    return "A stand-in for RCCL" if rig.stand_in else "RCCL"


def cold(rig: Rig) -> Iterator[Line]:
    """RCCL from nothing, against cmake and ninja"""
    ninja, hbuild = plain(rig)[1], ours(rig).cold
    yield Line(f"{name(rig)}, cold, one target: CPU", hbuild.cpu, "cmake and ninja", ninja.cpu, 1.05)
    yield Line(f"{name(rig)}, cold, one target", hbuild.wall, "cmake and ninja", ninja.wall, 1)


def cold_cpu(rig: Rig) -> Iterator[Line]:
    """RCCL from nothing, against cmake and ninja, and hbuild's own memory"""
    ninja = plain(rig)[1]
    hbuild = ours(rig)
    yield Line(f"{name(rig)}, cold", hbuild.cold.cpu, "cmake and ninja", ninja.cpu, 1.02)
    yield Line("The same, hbuild's memory", hbuild.cold_report.megabytes, "The limit", 300, 1, "MB")


def ninja_after_patch(rig: Rig) -> Cost:
    peer, _, all_edges = plain(rig)
    run(["patch", "--strip=1", "--input", PATCH], peer.folder / "source")
    discard(peer.folder / "out")
    ninja, printed = peer.timed(f"export HCC_AMDGPU_TARGET={FIRST}; {BUILD}")
    check_library(peer.folder / "out", [FIRST], patched=True)
    expect(edges_run(printed) < all_edges, "ninja's build was incremental")
    return ninja


def patch(rig: Rig) -> Iterator[Line]:
    """RCCL with one host function patched, against ninja's incremental build"""
    ninja = ninja_after_patch(rig)
    hbuild, _ = ours(rig).patched()
    yield Line(f"{name(rig)}, patch one host function", hbuild.wall, "ninja, incremental", ninja.wall, 0.15)


def patch_cpu(rig: Rig) -> Iterator[Line]:
    """RCCL with one host function patched, against the compiles and links that this needs"""
    hbuild, report = ours(rig).patched()
    needed = report.steps("^(device|host)-(compile|link)$|^link$")
    kinds = [step.kind for step in needed]
    is_least = kinds.count("host-compile") == 1 and kinds.count("device-compile") <= 1 and "device-link" not in kinds
    expect(is_least, f"hbuild compiled one file and linked no device code, having run {kinds}")
    work = f"{name(rig)} after a host patch"
    yield Line(work, hbuild.cpu, "Its compiles and links", sum(step.cpu for step in needed), 2)
    if not rig.targets_only:
        yield Line("The same", hbuild.cpu, "ninja, incremental", ninja_after_patch(rig).cpu)


def compiles(peer: Inside, targets: list[str]) -> set[tuple[str, str]]:
    """Configures afresh with ccache, and gives each object with its command."""
    discard(peer.folder / "work")
    peer.run(configure(targets, LAUNCHER))
    edges = json.loads(peer.run("ninja -C work -t compdb"))
    found = {(edge["output"], edge["command"]) for edge in edges if edge["output"].endswith(".o")}
    expect(bool(found) and all(CCACHE in command for _, command in found), "each compile goes through ccache")
    return found


def add(rig: Rig) -> Iterator[Line]:
    """RCCL with a second target, against ninja with a warm ccache"""
    peer = checkout(rig, "ccache")
    # ccache keeps no links, and its keys hold the target flags. So only the compiles whose command
    # stays the same could be hits, and only those are run to warm it.
    if same := compiles(peer, [FIRST, SECOND]) & compiles(peer, [FIRST]):
        peer.run(f"ninja -C work -j {JOBS} {shlex.join(sorted(output for output, _ in same))}")
    ninja, _ = peer.timed(f"{configure([FIRST, SECOND], LAUNCHER)}; {BUILD}")
    check_library(peer.folder / "out", [FIRST, SECOND])
    yield Line(f"{name(rig)}, add a second target", ours(rig).added.wall, "ninja with a warm ccache", ninja.wall, 0.55)


def drop(rig: Rig) -> Iterator[Line]:
    """RCCL for two targets and then for one, against hbuild's cold build"""
    builds = ours(rig)
    _ = builds.added
    yield Line(f"{name(rig)}, drop a target", builds.dropped().wall, "hbuild, cold", builds.cold.wall, 0.05)


def package_cpu(rig: Rig) -> Iterator[Line]:
    """RCCL with an unused package added to the toolchain, against hbuild's cold build"""
    hbuild = ours(rig).with_one_more_package()
    yield Line(f"{name(rig)} after adding an unused package", hbuild.cpu, "hbuild, cold", ours(rig).cold.cpu, 0.03)
    if rig.targets_only:
        return
    # A packager gets a new root and a new build folder. Neither peer looks at the root's other packages.
    peer = checkout(rig, "ccache")
    objects = sorted(output for output, _ in compiles(peer, [FIRST]))
    peer.run(f"export HCC_AMDGPU_TARGET={FIRST}; ninja -C work -j {JOBS} {shlex.join(objects)}")
    discard(peer.folder / "work")
    peer.take_counters()
    ccache, _ = peer.timed(f"{configure([FIRST], LAUNCHER)}; {BUILD}")
    expect(peer.take_counters()["cache_miss"] == 0, "ccache had no misses")
    check_library(peer.folder / "out", [FIRST])
    yield Line("The same", hbuild.cpu, "cmake and ninja, with a warm ccache", ccache.cpu)

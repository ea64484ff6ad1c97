"""The rows that need ROCm but no library: cached compiler calls, and unpacking the toolchain."""

import time
from collections.abc import Iterator
from pathlib import Path

from measure import Cost, alternate, discard, expect, run, touch_memory, write
from rig import JOBS, Rig, edges_run, settle
from rocm import (
    CCACHE,
    COMPILERS,
    SAMPLE,
    TOOLCHAIN,
    Inside,
    copy_examples,
    one_more_package,
    packages,
    shared_workspace,
)
from table import Line

C_SOURCE = '#include <stdio.h>\nint fN(int x) { return printf("%d", x * N); }\n'
HIP_SOURCE = "#include <hip/hip_runtime.h>\n__global__ void kN(float *x) { x[threadIdx.x] *= N; }\n"
COMMANDS = {"c": "clang -O2", "hip": "clang++ -O2 -x hip --offload-arch=gfx90a"}

HITS_RULE = f"""\
genrule(
    name = "objects",
    srcs = ["src", "stamp"],
    cmd = "read -r _ <stamp; exec ninja -j $HBUILD_JOBS -C $OUT -f $PWD/src/build.ninja",
    toolchain = "{TOOLCHAIN}",
)
"""

UNPACK_LOOP = 'for package in "$0"/*; do dpkg-deb --fsys-tarfile "$package" | tar -x; done'


def write_project(folder: Path, seen_at: str, launcher: str, size: int) -> None:
    """Small files, of which every fourth is HIP, and a ninja file that compiles them."""
    lines = [f"rule {kind}\n  command = {launcher} {COMPILERS}/{words} -c $in -o $out" for kind, words in COMMANDS.items()]
    for index in range(size):
        kind, source = ("c", C_SOURCE) if index % 4 else ("hip", HIP_SOURCE)
        write(folder / f"f{index}.{kind}", source.replace("N", str(index)))
        lines.append(f"build f{index}.o: {kind} {seen_at}/f{index}.{kind}")
    write(folder / "build.ninja", "\n".join(lines) + "\n")


def hits(rig: Rig) -> Iterator[Line]:
    """100 C and HIP compiles that are all cached, against ccache"""
    size, workspace, peer = rig.scaled(100), shared_workspace(rig), Inside(rig, rig.folder / "hits")
    write_project(workspace / "hits/src", "/build/workspace/hits/src", "", size)
    write(workspace / "hits/BUILD", HITS_RULE)
    write_project(peer.folder / "src", "/build/src", CCACHE, size)
    peer.take_counters()
    settle()

    def ours(warm: bool = True) -> Cost:
        # The outer action reads this, and so must run. Otherwise there would be no calls to look up.
        write(workspace / "hits/stamp", f"{time.time_ns()}\n")
        cost, summary = rig.build(workspace, "//hits:objects")
        expect(len(list(workspace.glob("hbuild-out/hits/objects/*.o"))) == size, "hbuild made every object")
        if warm:
            others = summary.ran - summary.ran_of("^(genrule|gpu-check)$")
            expect(others == 0 and summary.cached_of("host-compile") == size, "hbuild had only hits")
        return cost

    def theirs(warm: bool = True) -> Cost:
        rig.fresh("hits/out")
        cost, printed = peer.timed(f"exec ninja -j {JOBS} -C out -f /build/src/build.ninja")
        direct = peer.take_counters()["direct_cache_hit"]
        expect(edges_run(printed) == size, "ninja made every object")
        expect(not warm or direct == size, "ccache had only direct hits")
        return cost

    ours(warm=False)
    theirs(warm=False)
    hbuild, ccache = alternate(rig.runs or 9, ours, theirs)
    yield Line(f"{size:,} small C and HIP files, all nested hits", hbuild.wall, "ninja with ccache", ccache.wall, 1)


def unpack(rig: Rig) -> Iterator[Line]:
    """ROCm from downloaded packages to a first action, against dpkg-deb and tar"""
    workspace, downloads = copy_examples(rig.fresh("unpack")), packages(rig) / "sha256"

    def ours() -> Cost:
        discard(workspace.parent / "store", workspace / "hbuild-out")
        rig.command(workspace, "fetch", "//ready:size", "--offline", "--vendor", packages(rig))
        touch_memory(4)
        cost, summary = rig.build(workspace, "//ready:size", "--offline")
        expect(summary.ran_of("^unpack$") == len(list(downloads.iterdir())), "hbuild unpacked every package")
        return cost

    def theirs() -> Cost:
        loop = rig.fresh("unpack/loop")
        touch_memory(4)
        cost, _ = rig.timed(["bash", "-e", "-o", "pipefail", "-c", UNPACK_LOOP, downloads], loop)
        size = int((workspace / "hbuild-out/ready/size/size").read_text())
        expect((loop / SAMPLE).stat().st_size == size, "both have the same files")
        return cost

    hbuild, loop = alternate(rig.runs or 9, ours, theirs)
    yield Line("ROCm 5.7, from downloaded packages to ready", hbuild.wall, "dpkg-deb and tar", loop.wall)


def variant(rig: Rig) -> Iterator[Line]:
    """ROCm with one more small package, against the first toolchain's time, and its room on disk"""
    workspace = copy_examples(rig.fresh("variant"))
    store = workspace.parent / "store"

    def megabytes() -> float:
        return int(run(["du", "--summarize", "--block-size=1", store]).stdout.split()[0]) / 1e6

    rig.command(workspace, "fetch", "//ready:size", "--offline", "--vendor", packages(rig))
    touch_memory(4)
    first, _ = rig.build(workspace, "//ready:size", "--offline")
    before = megabytes()
    with one_more_package(rig, workspace):
        # The action has to run, or no toolchain would be unpacked for it.
        recipe = workspace / "ready/BUILD"
        recipe.write_text(recipe.read_text().replace("wc -c", "test -x /usr/bin/jq; wc -c"))
        second, summary = rig.build(workspace, "//ready:size", "--offline")
    expect(summary.ran_of("^genrule$") == 1, "an action ran in the second toolchain")
    yield Line("A toolchain with one more small package", second.cpu, "The first toolchain", first.cpu, 0.1)
    yield Line("The same, on disk", megabytes() - before, "The limit", 60, 1, "MB")
    discard(store)

"""The row of clang's new offload driver: a small HIP library on ROCm 7.2 that gains a second GPU target."""

import time
from collections.abc import Iterator
from pathlib import Path

from measure import discard, expect, write
from rccl import FIRST, SECOND
from rig import JOBS, Rig, settle
from rocm import CCACHE, Inside, shared_workspace
from table import Line

SOURCE = """\
#include <hip/hip_runtime.h>

template <int Size> __global__ void smooth_NAME(float *out, const float *in) {
  float sum = 0;
#pragma unroll
  for (int at = 0; at < Size; at++) sum += sinf(in[threadIdx.x + at] * at);
  out[threadIdx.x] = sum;
}

void launch_NAME(float *out, const float *in) {
  smooth_NAME<8><<<1, 64>>>(out, in);
  smooth_NAME<16><<<1, 64>>>(out, in);
  smooth_NAME<32><<<1, 64>>>(out, in);
}
"""

NINJA_RULES = """\
flags = --offload-new-driver --offload-arch=$$HCC_AMDGPU_TARGET -O2 -fPIC {rdc}
rule compile
  command = {launcher} $$HIPCXX $flags -x hip -c $in -o $out
rule link
  command = $$HIPCXX $flags --hip-link -shared $in -o $out
"""

RULE = """\
genrule(
    name = "library",
    srcs = ["src"],
    cmd = "mkdir /tmp/work; ninja -j $HBUILD_JOBS -C /tmp/work -f $PWD/src/build.ninja; cp /tmp/work/*.so $OUT",
    toolchain = "//rocm:rocm-7.2",
)
"""


def write_project(folder: Path, seen_at: str, launcher: str, rdc: str, names: list[str]) -> None:
    discard(folder)
    lines = [NINJA_RULES.format(launcher=launcher, rdc=rdc)]
    for index, name in enumerate(names):
        write(folder / f"{index}.hip", SOURCE.replace("NAME", name))
        lines.append(f"build {index}.o: compile {seen_at}/{index}.hip")
    lines.append("build libsmooth.so: link " + " ".join(f"{index}.o" for index in range(len(names))))
    write(folder / "build.ninja", "\n".join(lines) + "\n")


def check_library(library: Path) -> None:
    content = library.read_bytes()
    has_both = all(f"amdgcn-amd-amdhsa--{target}".encode() in content for target in (FIRST, SECOND))
    expect(has_both, f"{library} is for both targets")


def second_target(rig: Rig) -> Iterator[Line]:
    """a second GPU target under clang's new offload driver, against the steps that it needs"""
    # The store may be that of an earlier run.
    names = [f"{time.time_ns()}_{index}" for index in range(rig.scaled(8))]
    for rdc in ["", "-fgpu-rdc"]:
        workspace = shared_workspace(rig)
        write_project(workspace / "driver/src", "/build/workspace/driver/src", "", rdc, names)
        write(workspace / "driver/BUILD", RULE)
        settle()
        rig.build(workspace, "//driver:library", "--gfx", FIRST)
        hbuild, report = rig.reported(workspace, "//driver:library", "--gfx", f"{FIRST},{SECOND}")
        check_library(workspace / "hbuild-out/driver/library/libsmooth.so")
        expect(not report.steps("^(whole|uncached)-"), "hbuild split every call")
        # A step that ran for the first target, or one that only asked the driver, counts against hbuild.
        needed = [step for step in report.steps("compile$|link$|bundle|package") if step.gpu in (SECOND, None)]
        work = f"A second target under the new offload driver{', with rdc' if rdc else ''}"
        yield Line(work, hbuild.cpu, "Its device steps and the host steps", sum(step.cpu for step in needed), 1.15)
        if rig.targets_only:
            continue

        peer = Inside(rig, rig.fresh("driver"), "7.2")
        write_project(peer.folder / "src", "/build/src", CCACHE, rdc, names)
        settle()
        build = f"mkdir out; ninja -j {JOBS} -C out -f /build/src/build.ninja"
        peer.run(f"export HCC_AMDGPU_TARGET={FIRST}; {build}; rm -r out")
        ccache, _ = peer.timed(f"export HCC_AMDGPU_TARGET={FIRST},{SECOND}; {build}")
        check_library(peer.folder / "out/libsmooth.so")
        yield Line("The same", hbuild.cpu, "ninja with a warm ccache", ccache.cpu)

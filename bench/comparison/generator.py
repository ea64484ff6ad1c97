"""The row of a generator: the project in `kernels/`, which stands in for rocBLAS with its Tensile."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from measure import discard, expect, write
from rig import JOBS, Rig, edges_run, settle
from rocm import CCACHE, TOOLCHAIN, Inside, copy_examples, packages
from table import Line

PROJECT = Path(__file__).with_name("kernels")
EDITED_TEXT = "the second version"

RULE = """\
cmake(
    name = "kernels",
    src = "src",
    cache_programs = ["generate.py"],
    defines = {defines},
    toolchain = "{toolchain}",
)
"""


def edit(project: Path) -> None:
    source = project / "version.cpp"
    source.write_text(source.read_text().replace("the first version", EDITED_TEXT))
    settle()


def check_installed(folder: Path, kernels: int) -> None:
    expect(EDITED_TEXT.encode() in (folder / "usr/lib/libkernels.so").read_bytes(), f"{folder} has the edit")
    archive = (folder / "usr/lib/kernels.tar").read_bytes()
    expect(all(f"kernel{number}".encode() in archive for number in range(kernels)), f"{folder} has every kernel")


def unrelated_edit(rig: Rig) -> Iterator[Line]:
    """a generator like Tensile after an edit to host code, against hbuild's cold build"""
    kernels = rig.scaled(32)
    defines = {"KERNELS": str(kernels), "QUESTIONS": str(rig.scaled(300))}
    workspace = copy_examples(rig.fresh("generator/hbuild"))
    shutil.copytree(PROJECT, workspace / "kernels/src")
    write(workspace / "kernels/BUILD", RULE.format(defines=defines, toolchain=TOOLCHAIN))
    rig.command(workspace, "//ready:size", "--vendor", packages(rig))
    cold, _ = rig.build(workspace, "//kernels", "--gfx", "gfx90a")
    edit(workspace / "kernels/src")
    hbuild, _ = rig.build(workspace, "//kernels", "--gfx", "gfx90a")
    check_installed(workspace / "hbuild-out/kernels/kernels", kernels)
    discard(workspace.parent / "store")
    yield Line("A generator like Tensile after an unrelated edit", hbuild.cpu, "hbuild, cold", cold.cpu, 0.1)
    if rig.targets_only:
        return

    peer = Inside(rig, rig.fresh("generator/ccache"))
    shutil.copytree(PROJECT, peer.folder / "source")
    flags = " ".join(f"-D{name}={value}" for name, value in defines.items())
    flags += f" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_CXX_COMPILER_LAUNCHER={CCACHE}"
    configure = f"CXX=$HIPCXX cmake -S source -B work -G Ninja {flags}"
    build = f"cmake --build work --parallel {JOBS}; DESTDIR=/build/out cmake --install work"
    peer.run(f"{configure}; {build}")
    edit(peer.folder / "source")
    ninja, printed = peer.timed(build)
    expect(edges_run(printed) == 2, "ninja compiled one file and linked it")
    check_installed(peer.folder / "out", kernels)
    yield Line("The same", hbuild.cpu, "ninja, incremental", ninja.cpu)
    discard(peer.folder / "work", peer.folder / "out")
    ccache, _ = peer.timed(f"{configure}; {build}")
    check_installed(peer.folder / "out", kernels)
    yield Line("The same", hbuild.cpu, "cmake and ninja, with a warm ccache", ccache.cpu)

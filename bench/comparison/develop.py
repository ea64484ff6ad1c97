"""One edit in a large CMake project: under `hbuild develop`, and under plain ninja in the same toolchain."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from measure import Cost, alternate, expect, write
from rig import JOBS, Rig, edges_run, settle
from rocm import TOOLCHAIN, Inside, shared_workspace
from table import Line

FILES_PER_LIBRARY = 40


def generate(folder: Path, files: int) -> None:
    """A program of static libraries. Its C files are tiny, so that the tools' own cost shows."""
    libraries = [f"part{number}" for number in range(max(1, files // FILES_PER_LIBRARY))]
    for library in libraries:
        for number in range(FILES_PER_LIBRARY):
            code = f'#include "common.h"\nsize_t {library}_{number}(const char *text) {{ return strlen(text); }}\n'
            write(folder / library / f"file{number}.c", code)
    write(folder / "common.h", "#include <string.h>\n")
    write(folder / "main.c", "int main(void) { return 0; }\n")
    sources = [f"file{number}.c" for number in range(FILES_PER_LIBRARY)]
    lines = ["cmake_minimum_required(VERSION 3.21)", "project(large C)", "include_directories(.)"]
    lines += [f"add_library({name} STATIC {' '.join(f'{name}/{source}' for source in sources)})" for name in libraries]
    lines += ["add_executable(large main.c)", f"target_link_libraries(large {' '.join(libraries)})"]
    write(folder / "CMakeLists.txt", "\n".join(lines) + "\n")


def one_edit(rig: Rig, files: int) -> Line:
    workspace = shared_workspace(rig)
    package = rig.fresh(f"{workspace.relative_to(rig.folder)}/edit{files}")
    generate(package / "source", files)
    write(package / "BUILD", f'cmake(name = "large", src = "source", toolchain = "{TOOLCHAIN}")\n')
    peer = Inside(rig, rig.fresh(f"develop/{files}"))
    generate(peer.folder / "source", files)

    store = workspace.parent / "store"
    develop: list[str | Path] = [rig.binary, "develop", f"//edit{files}:large", "--store", store]
    ninja = ["ninja", "-j", JOBS]
    rig.timed([*develop, "--clean", "--", *ninja], workspace)
    peer.run(f"cmake -S source -B work -G Ninja -DCMAKE_BUILD_TYPE=Release && cd work && {' '.join(ninja)}")
    settle()
    # A kept store must not have seen the new content.
    numbers = itertools.count(int(package.stat().st_mtime * 1000))

    def edit(source: Path) -> None:
        write(source / "part0/file0.c", f'#include "common.h"\nlong edited = {next(numbers)};\n')

    def checked(cost: Cost, printed: str) -> Cost:
        expect(edges_run(printed) == 3, "ninja compiled one file, archived it and linked the program")
        return cost

    def ours() -> Cost:
        edit(package / "source")
        return checked(*rig.timed([*develop, "--", *ninja], workspace))

    def theirs() -> Cost:
        edit(peer.folder / "source")
        return checked(*peer.timed(f"cd work && exec {' '.join(ninja)}"))

    costs = alternate(rig.runs or 21, ours, theirs)
    return Line(f"One edit among {files:,} files, CPU", costs[0].cpu, "ninja", costs[1].cpu, 2)


def edits(rig: Rig) -> Iterator[Line]:
    """one edit under `hbuild develop`, among 1,600 files and among 16,000"""
    small = one_edit(rig, rig.scaled(1600))
    yield small
    yield replace(one_edit(rig, rig.scaled(16_000)), most=small.ours / small.theirs)

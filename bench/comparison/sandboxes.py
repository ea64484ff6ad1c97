"""Measures the sandbox without namespaces against the one with them, and prints the CPU ratios as a
Markdown table. RCCL's row needs runc, and builds in the container of scripts/container."""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import rccl
from measure import Cost, Word, alternate, expect, run, write
from rig import CHECKOUT, JOBS, Rig, Summary
from rocm import TOOLCHAIN, copy_examples, shared_workspace
from runner import Row, main
from table import Line

CONTAINER_USER = 1001


class Runner:
    """A checkout with an empty store, on this host or in a container. Its cache is the folder `cache`."""

    def __init__(self, rig: Rig, name: str, cache: Path, is_contained: bool) -> None:
        self.rig = rig
        self.folder = rig.fresh(f"sandboxes/{name}")
        self.workspace = copy_examples(self.folder)
        self.cache = cache
        self.enter: list[Word] = []
        if is_contained:
            if os.geteuid() == 0:
                run(["chown", "-R", f"{CONTAINER_USER}:{CONTAINER_USER}", self.folder, cache])
            stand_in = [rig.folder / "stand-in"] if rccl.source_flags(rig) else []
            shared = [f"--share={path}" for path in [self.folder, cache, rig.binary, *stand_in]]
            self.enter = [CHECKOUT / "scripts/container", *shared, "--", "env", f"HOME={self.folder}"]

    def build(self, *labels: str) -> tuple[Cost, Summary]:
        places: list[Word] = ["--store", self.folder / "store", "--report", self.folder / "report.json"]
        flags = ["-j", JOBS, "--remote", f"file://{self.cache}", *places, *rccl.source_flags(self.rig)]
        cost, printed = self.rig.timed([self.rig.binary, *labels, *flags], self.workspace, self.enter)
        return cost, Summary.read(printed)

    def reported(self, field: str) -> object:
        return json.loads((self.folder / "report.json").read_text())[field]


def rccl_cold(rig: Rig) -> Iterator[Line]:
    """RCCL from nothing in a container, against an ordinary host, and then in a second container"""
    host = Runner(rig, "host", rig.fresh("sandboxes/host-cache"), is_contained=False)
    first = Runner(rig, "first", rig.fresh("sandboxes/cache"), is_contained=True)
    for runner in (host, first):
        runner.build("//ready:size", "//rocm:rccl-src")
    # Both run at once, so that a slow minute falls on both.
    with ThreadPoolExecutor() as threads:
        (usual, _), (contained, summary) = threads.map(lambda it: it.build("//rocm:rccl"), (host, first))
    sandboxes = [runner.reported("sandbox") for runner in (host, first)]
    expect(sandboxes == ["namespaces+landlock", "landlock"], f"each had its own sandbox, given {sandboxes}")
    expect(summary.ran_of("^device-compile") > 0, "the container compiled device code")
    expect(first.reported("outputs") == host.reported("outputs"), "the container built the host's bytes")
    yield Line(f"{rccl.name(rig)}, cold, in a container", contained.cpu, "Namespaces", usual.cpu, 1.1)

    second = Runner(rig, "second", first.cache, is_contained=True)
    cost, summary = second.build("//rocm:rccl")
    expect(summary.ran == 0, "the second container ran nothing")
    expect(second.reported("outputs") == host.reported("outputs"), "the second container got the host's bytes")
    yield Line("The same in a second container, from a folder", cost.cpu, "The first", contained.cpu)


def configure(rig: Rig, work: str, rules: str, command: Callable[[str], str], attributes: str) -> Iterator[Line]:
    """Times a `genrule`, whose `command` gets a compiler flag. With a new flag, its trial compiles run."""
    workspace = shared_workspace(rig)

    def once(sandbox: str, is_cold: bool) -> Cost:
        now = time.time_ns()
        cmd = json.dumps(f": {now}; {command(f'-DRUN={now if is_cold else 0}')}")
        write(workspace / "timed/BUILD", f'{rules}\ngenrule(name = "configure", cmd = {cmd}, {attributes})\n')
        cost, summary = rig.build(workspace, "//timed:configure", f"--sandbox={sandbox}")
        expect(summary.ran_of("^genrule") > 0, "configure ran")
        expect(not is_cold or summary.ran_of("^probe|-compile") > 0, "its trial compiles ran")
        return cost

    once("namespaces", is_cold=False)
    for name, is_cold in [(work, True), ("The same, with its trial compiles cached", False)]:
        contenders = [partial(once, sandbox, is_cold) for sandbox in ("landlock", "namespaces")]
        translated, usual = alternate(rig.runs or 3, *contenders)
        yield Line(name, translated.cpu, "Namespaces", usual.cpu, 2)


def cmake(rig: Rig) -> Iterator[Line]:
    """RCCL's configure, by CMake"""

    def command(flag: str) -> str:
        return f"cp -r $SRCS /tmp/source; cd /tmp; {rccl.configure([rccl.FIRST], f'-DCMAKE_CXX_FLAGS={flag}')}"

    attributes = f'srcs = ["//rocm:rccl-src"], toolchain = "{TOOLCHAIN}"'
    yield from configure(rig, "RCCL's configure, by CMake", "", command, attributes)


def autoconf(rig: Rig) -> Iterator[Line]:
    """UCX's configure script, which starts thousands of small programs"""
    tools = 'toolchain = "//hpc:ucx-tools"'
    autogen = "cp -r $SRCS/. $OUT; cd $OUT; chmod -R u+w .; mv debian.upstream debian; ./autogen.sh"
    rules = f'genrule(name = "source", srcs = ["//hpc:ucx-patched"], cmd = "{autogen}", {tools})'

    def command(flag: str) -> str:
        flags = shlex.quote(f"CFLAGS=-O2 -Wno-error {flag}")
        return f"S=$(realpath $SRCS); cd /tmp; $S/configure CC=gcc CXX=g++ {flags} --with-rocm=/opt/rocm --without-go --without-java"

    yield from configure(rig, "UCX's configure script", rules, command, f'srcs = [":source"], {tools}')


ROWS: dict[str, Row] = {"cmake": cmake, "autoconf": autoconf, "rccl-cold": rccl_cold}

if __name__ == "__main__":
    sys.exit(main("bench/sandboxes", __doc__, ROWS))

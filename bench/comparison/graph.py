"""One seeded graph of tiny actions, written for hbuild, ninja and Bazel.

An action copies its source and appends a checksum of up to three earlier outputs. Each tool runs
that command with the same static busybox, and must give the outputs that are worked out here.
"""

import hashlib
import random
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

from measure import Cost, Word, discard, expect, write
from rig import JOBS, Rig, Summary, edges_run, tool

PER_PACKAGE = 100

HBUILD_RULE = """\
def _step(ctx: Context) -> list:
    deps = " ".join([dep.path + "/out" for dep in ctx.attr.deps])
    command = "cat {} >/build/out/out; cat /dev/null {} | md5sum >>/build/out/out".format(ctx.attr.src.path, deps)
    inputs = [ctx.attr.src] + ctx.attr.deps
    return [DefaultInfo(ctx.actions.run(["/bin/sh", "-c", command], toolchain = ctx.attr.tools.output, inputs = inputs, kind = "step"))]

step = rule(_step, attrs = {"deps": attr.label_list(), "src": attr.label(), "tools": attr.label()})
"""

NINJA_COMMAND = "cat $src >$out; cat /dev/null $others | md5sum >>$out"


@cache
def busybox(rig: Rig) -> Path:
    """A root with nothing but busybox in its `bin`."""
    folder = rig.fresh("busybox")
    write(folder / "workspace/hbuild.toml", "")
    write(folder / "workspace/BUILD", 'apt_packages(name = "busybox", packages = ["busybox-static"])\n')
    rig.command(folder / "workspace", "lock")
    rig.command(folder / "workspace", "//:busybox")
    (folder / "root/bin").mkdir(parents=True)
    shutil.copy(folder / "workspace/hbuild-out/busybox/usr/bin/busybox", folder / "root/bin")
    for applet in ["cat", "find", "md5sum", "sh", "wc"]:
        (folder / "root/bin" / applet).symlink_to("busybox")
    return folder / "root"


def start_workspace(rig: Rig, workspace: Path) -> None:
    """An hbuild workspace whose `//tools:sh` is busybox."""
    write(workspace / "hbuild.toml", "")
    write(workspace / "tools/BUILD", 'toolchain(name = "sh", layers = ["root"])\n')
    shutil.copytree(busybox(rig), workspace / "tools/root", symlinks=True)


def package(index: int) -> str:
    return f"steps/p{index // PER_PACKAGE}"


class Graph:
    """The actions, with their sources below `workspace`. Nothing depends on the last one."""

    def __init__(self, workspace: Path, size: int) -> None:
        chance = random.Random(1)
        self.workspace, self.size = workspace, size
        self.deps = [sorted(chance.sample(range(index), min(index, 3))) for index in range(size)]
        self.sources = [f"source {index}\n" * 20 for index in range(size)]
        for index, text in enumerate(self.sources):
            write(workspace / package(index) / f"s{index}.txt", text)

    def declare(self, heading: str, more: str = "") -> None:
        for first in range(0, self.size, PER_PACKAGE):
            lines = [heading]
            for index in range(first, min(self.size, first + PER_PACKAGE)):
                deps = [f"//{package(dep)}:t{dep}" for dep in self.deps[index]]
                lines.append(f'step(name = "t{index}", src = "s{index}.txt", deps = {deps}{more})')
            write(self.workspace / package(first) / "BUILD", "\n".join(lines) + "\n")

    def edit_leaf(self) -> None:
        self.sources[-1] += "edited\n"
        write(self.workspace / package(self.size - 1) / f"s{self.size - 1}.txt", self.sources[-1])

    def check(self, output: Callable[[int], str]) -> None:
        expected: list[str] = []
        for index, source in enumerate(self.sources):
            checksum = hashlib.md5("".join(expected[dep] for dep in self.deps[index]).encode()).hexdigest()
            expected.append(f"{source}{checksum}  -\n")
            path = self.workspace / output(index)
            expect(path.is_file() and path.read_text() == expected[-1], f"{path} is right")


class HbuildGraph(Graph):
    def __init__(self, rig: Rig, name: str, size: int) -> None:
        super().__init__(rig.fresh(f"{name}/hbuild") / "workspace", size)
        self.rig = rig
        start_workspace(rig, self.workspace)
        write(self.workspace / "tools/step.star", HBUILD_RULE)
        self.declare('load("//tools:step.star", "step")', ', tools = "//tools:sh"')

    def clean(self) -> None:
        discard(self.workspace.parent / "store", self.workspace / "hbuild-out")

    def build(self, actions: int, *flags: Word) -> Cost:
        cost, summary = self.run(*flags)
        expect(summary.ran_of("^step$") == actions and (actions > 0 or summary.ran == 0), f"hbuild ran {actions} actions")
        return cost

    def run(self, *flags: Word) -> tuple[Cost, Summary]:
        built = self.rig.build(self.workspace, "//steps/...", *flags)
        self.check(lambda index: f"hbuild-out/{package(index)}/t{index}/out")
        return built


class NinjaGraph(Graph):
    def __init__(self, rig: Rig, name: str, size: int) -> None:
        super().__init__(rig.fresh(f"{name}/ninja"), size)
        self.rig = rig
        self.programs = shutil.copytree(busybox(rig) / "bin", self.workspace / "tools/bin", symlinks=True)
        edges = [f"rule step\n  command = {NINJA_COMMAND}\n"]
        for index, deps in enumerate(self.deps):
            source, others = f"{package(index)}/s{index}.txt", " ".join(map(self.output, deps))
            edges.append(f"build {self.output(index)}: step {source} {others}\n  src = {source}\n  others = {others}\n")
        write(self.workspace / "build.ninja", "".join(edges))

    @staticmethod
    def output(index: int) -> str:
        return f"out/{package(index)}/t{index}"

    def clean(self) -> None:
        discard(self.workspace / "out", self.workspace / ".ninja_log")

    def build(self, actions: int) -> Cost:
        # ninja always starts /bin/sh, so it gets a view of the machine in which that is busybox.
        # The stopwatch needs bash, which may be the very file that is covered.
        script = 'cp "$BASH" "$0/../bash" && mount --bind "$0/busybox" /bin/sh && PATH=$0:$0/..:$PATH exec "$@"'
        enter: list[Word] = ["unshare", "--map-root-user", "--mount", "bash", "-c", script, self.programs]
        cost, printed = self.rig.timed([tool("ninja"), "-j", JOBS], self.workspace, enter)
        expect(edges_run(printed) == actions, f"ninja ran {actions} actions")
        self.check(self.output)
        return cost

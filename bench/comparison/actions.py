"""The rows of tiny actions: cold, unchanged, edited, restored from a cache, and ten times as many."""

import subprocess
from collections.abc import Iterator
from functools import cache, partial

from bazel import BazelGraph
from graph import HbuildGraph, NinjaGraph, start_workspace
from measure import Cost, alternate, discard, expect, write
from rig import Rig, settle
from table import Line


@cache
def cache_server(rig: Rig) -> str:
    """The address of an empty `hbuild-cache`, which both tools use."""
    command = [str(rig.server), "serve", "--dir", str(rig.fresh("cache")), "--listen", "127.0.0.1:0"]
    server = rig.ending.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    rig.ending.callback(server.terminate)
    greeting = server.stdout.readline() if server.stdout else ""
    expect(greeting.startswith("listening on "), "the cache server started")
    return f"grpc://{greeting.split()[2]}"


def bazel_cache(rig: Rig) -> list[str]:
    return [f"--remote_cache={cache_server(rig)}", "--remote_instance_name=bazel"]


@cache
def warm_bazel(rig: Rig) -> BazelGraph:
    """One build warms its server, and fills the cache."""
    bazel = BazelGraph(rig, "cold", rig.scaled(1000))
    bazel.from_clean("linux-sandbox", *bazel_cache(rig))
    return bazel


def from_clean(graph: HbuildGraph | NinjaGraph) -> Cost:
    graph.clean()
    return graph.build(graph.size)


def cold(rig: Rig) -> Iterator[Line]:
    """1,000 actions from nothing, against ninja"""
    size = rig.scaled(1000)
    graphs = HbuildGraph(rig, "cold", size), NinjaGraph(rig, "cold", size)
    ours, ninja = alternate(rig.runs or 5, *(partial(from_clean, graph) for graph in graphs))
    yield Line(f"{size:,} tiny actions, cold", ours.wall, "ninja", ninja.wall)


def cold_bazel(rig: Rig) -> Iterator[Line]:
    """the same, against Bazel"""
    bazel = warm_bazel(rig)
    graph = HbuildGraph(rig, "cold", bazel.size)
    ours, theirs = alternate(rig.runs or 3, partial(from_clean, graph), partial(bazel.from_clean, "linux-sandbox"))
    yield Line(f"{graph.size:,} tiny actions, cold", ours.wall, "Bazel", theirs.wall)


def remote(rig: Rig) -> Iterator[Line]:
    """1,000 actions restored from a remote cache, against Bazel"""
    bazel = warm_bazel(rig)
    graph, flags = HbuildGraph(rig, "remote", bazel.size), ["--remote", cache_server(rig)]
    graph.build(graph.size, *flags)

    def restore() -> Cost:
        graph.clean()
        cost, summary = graph.run(*flags)
        expect(summary.ran_of("^step$") == 0 and summary.remote >= graph.size, "hbuild restored every action")
        return cost

    ours, theirs = alternate(rig.runs or 9, restore, partial(bazel.from_clean, "remote cache hit", *bazel_cache(rig)))
    yield Line(f"{graph.size:,} actions restored from a remote cache", ours.wall, "Bazel", theirs.wall)


@cache
def built(rig: Rig, size: int) -> tuple[HbuildGraph, Cost]:
    """A graph with nothing left to do, and what its cold build cost."""
    graph = HbuildGraph(rig, f"actions-{size}", size)
    settle()
    cost = graph.build(size)
    settle()
    graph.build(0)
    return graph, cost


def incremental(rig: Rig) -> Iterator[Line]:
    """10,000 actions with nothing changed and with one leaf edited, against ninja"""
    size = rig.scaled(10_000)
    graphs = built(rig, size)[0], NinjaGraph(rig, f"actions-{size}", size)
    graphs[1].build(size)

    def rebuild(graph: HbuildGraph | NinjaGraph, edits: int) -> Cost:
        if edits:
            graph.edit_leaf()
        return graph.build(edits)

    for edits, change in enumerate(["no-op", "one leaf edited"]):
        ours, ninja = alternate(rig.runs or 9, *(partial(rebuild, graph, edits) for graph in graphs))
        yield Line(f"{size:,} actions, {change}", ours.wall, "ninja", ninja.wall, 1.5)
        yield Line(f"{size:,} actions, {change}: memory", ours.megabytes, "The limit", 100, 1, "MB")


def growth(work: str, small: int, at_small: Cost, at_large: Cost) -> Iterator[Line]:
    yield Line(work, at_large.wall, f"hbuild at {small:,}", at_small.wall, 12)
    yield Line(f"{work}: memory", at_large.megabytes, f"hbuild at {small:,}", at_small.megabytes, 12, "MB")


def many_actions(rig: Rig) -> Iterator[Line]:
    """100,000 actions against 10,000, cold and with nothing changed"""
    small = rig.scaled(10_000)
    builds = built(rig, small), built(rig, 10 * small)
    yield from growth(f"{10 * small:,} actions, cold", small, *(cost for _, cost in builds))
    idle = alternate(rig.runs or 3, *(partial(graph.build, 0) for graph, _ in builds))
    yield from growth(f"{10 * small:,} actions, no-op", small, *idle)


class SourceTree:
    """One action that takes a folder of `size` different files, and counts them."""

    def __init__(self, rig: Rig, size: int) -> None:
        self.rig, self.size, self.workspace = rig, size, rig.fresh(f"files-{size}") / "workspace"
        start_workspace(rig, self.workspace)
        rule = 'genrule(name = "count", srcs = ["tree"], cmd = "find tree -type f | wc -l >$OUT/count", toolchain = "//tools:sh")\n'
        write(self.workspace / "BUILD", rule)
        for index in range(size):
            write(self.workspace / f"tree/d{index // 100}/f{index}.c", f"int f{index}(void);\n" * 50)

    def build(self, actions: int) -> Cost:
        if actions:
            discard(self.workspace.parent / "store", self.workspace / "hbuild-out")
        cost, summary = self.rig.build(self.workspace, "//:count")
        expect(summary.ran_of("^genrule$") == actions, f"hbuild ran {actions} actions")
        expect(int((self.workspace / "hbuild-out/count/count").read_text()) == self.size, "the action saw every file")
        return cost


def many_files(rig: Rig) -> Iterator[Line]:
    """a source tree of 100,000 files against 10,000, cold and with nothing changed"""
    small = rig.scaled(10_000)
    trees = SourceTree(rig, small), SourceTree(rig, 10 * small)
    settle()
    for actions, state, runs in [(1, "cold", 3), (0, "no-op", 5)]:
        costs = alternate(rig.runs or runs, *(partial(tree.build, actions) for tree in trees))
        yield from growth(f"A source tree of {10 * small:,} files, {state}", small, *costs)

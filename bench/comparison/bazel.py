"""The graph of tiny actions under Bazel, with its sandbox and a server that stays warm."""

import re

from graph import Graph, busybox, package
from measure import Cost, Word, expect, run, write
from rig import JOBS, Rig, tool

RULE = """\
def _step(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    deps = " ".join([dep.path for dep in ctx.files.deps])
    command = "cat {0} >{2}; cat /dev/null {1} | md5sum >>{2}".format(ctx.file.src.path, deps, out.path)
    inputs = [ctx.file.src] + ctx.files.deps
    ctx.actions.run(executable = BIN + "/sh", arguments = ["-c", command], inputs = inputs, outputs = [out], env = {"PATH": BIN})
    return [DefaultInfo(files = depset([out]))]

step = rule(_step, attrs = {"deps": attr.label_list(), "src": attr.label(allow_single_file = True)})
"""


class BazelGraph(Graph):
    def __init__(self, rig: Rig, name: str, size: int) -> None:
        folder = rig.fresh(f"{name}/bazel")
        super().__init__(folder / "workspace", size)
        self.rig, programs, prefix = rig, busybox(rig) / "bin", tool("bazel").parents[1]
        write(self.workspace / "step.bzl", f"BIN = {str(programs)!r}\n\n{RULE}")
        write(self.workspace / "BUILD", 'platform(name = "host")\n')
        self.declare('load("//:step.bzl", "step")\npackage(default_visibility = ["//visibility:public"])')

        # conda relocates the helper programs only in the copy that it has already extracted.
        installed = next(prefix.glob("share/bazel/install/*/install_base_key")).parent
        # Bazel's built-in module depends on others from a registry. This build needs none of their content.
        overrides = []
        for line in (installed / "embedded_tools/MODULE.bazel").read_text().splitlines():
            if line.startswith("bazel_dep") and "repo_name = None" not in line:
                module = line.split('"')[1]
                write(folder / "modules" / module / "MODULE.bazel", f'module(name = "{module}")\n')
                overrides.append(f'local_path_override(module_name = "{module}", path = "../modules/{module}")\n')
        write(self.workspace / "MODULE.bazel", "".join(overrides))
        (folder / "registry").mkdir()

        self.bazel: list[Word] = [
            tool("bazel"),
            "--ignore_all_rc_files",
            "--digest_function=blake3",
            f"--install_base={installed}",
            f"--output_user_root={folder / 'root'}",
            f"--server_javabase={prefix / 'lib/jvm'}",
        ]
        self.flags = [
            "--host_platform=//:host",
            "--platforms=//:host",
            f"--jobs={JOBS}",
            "--lockfile_mode=off",
            "--noshow_progress",
            f"--registry={(folder / 'registry').as_uri()}",
            "--remote_download_all",
            f"--sandbox_add_mount_pair={programs}",
            "--show_result=0",
            "--spawn_strategy=linux-sandbox",
        ]
        rig.ending.callback(run, [*self.bazel, "shutdown"], self.workspace)

    def from_clean(self, way: str, *flags: str) -> Cost:
        """Builds everything, by the `way` that Bazel names in its summary. Only the wall time counts its server."""
        run([*self.bazel, "clean"], self.workspace)
        cost, printed = self.rig.timed([*self.bazel, "build", "//steps/...", *self.flags, *flags], self.workspace)
        expect(bool(re.search(rf"\b{self.size} {way}", printed)), f"Bazel counted {self.size} {way}")
        self.check(lambda index: f"bazel-bin/{package(index)}/t{index}.out")
        return cost

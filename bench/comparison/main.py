"""Runs hbuild beside its peers on the same work, and prints the ratios as a Markdown table.

It exits with 1 if a target is missed, and with 2 if a row could not be measured. It needs GNU time,
patch, dpkg-deb and user namespaces, and installs the peers with scripts/tool. HBUILD names the binary
to measure, and HBUILD_CACHE the cache server, by default the one beside it. Without HBUILD, both are
a release build of this checkout.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import actions
import compilers
import rccl
from measure import Invalid, discard
from rig import CHECKOUT, JOBS, Rig, tool
from table import HEADING, Line

ROWS: dict[str, Callable[[Rig], Iterator[Line]]] = {
    "rccl-cold": rccl.cold,
    "rccl-patch": rccl.patch,
    "rccl-add": rccl.add,
    "rccl-drop": rccl.drop,
    "hits": compilers.hits,
    "cold": actions.cold,
    "cold-bazel": actions.cold_bazel,
    "remote": actions.remote,
    "noop": actions.incremental,
    "actions": actions.many_actions,
    "files": actions.many_files,
    "unpack": compilers.unpack,
}
GROUPS = {
    "rccl": [row for row in ROWS if row.startswith("rccl-")],
    "small": [row for row in ROWS if not row.startswith("rccl-")],
}


def arguments() -> argparse.Namespace:
    rows = [f"  {name:12}{row.__doc__}" for name, row in ROWS.items()]
    groups = [f"  {'rccl':12}the four rows of RCCL, which take hours", f"  {'small':12}all the others"]
    parser = argparse.ArgumentParser(
        prog="bench/peers",
        description=__doc__,
        epilog="\n".join(["rows:", *rows, *groups]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave workspaces, stores and runs.log in DIR")
    parser.add_argument("--runs", type=int, metavar="N", help="take each median of N runs")
    parser.add_argument("--scale", type=float, default=1, help="multiply the counts of actions and files")
    parser.add_argument("--stand-in", action="store_true", help="build a tiny HIP library in place of RCCL")
    args = parser.parse_intermixed_args()
    chosen = [row for word in args.rows or ROWS for row in GROUPS.get(word, [word])]
    if unknown := [row for row in chosen if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}: see --help")
    if args.scale <= 0 or (args.runs is not None and args.runs < 1):
        parser.error("--scale and --runs must be above zero")
    # Rows replace what they find under their own names.
    if args.keep and args.keep.exists() and any(args.keep.iterdir()) and not (args.keep / "runs.log").exists():
        parser.error(f"{args.keep} holds other files: name a new folder")
    if not shutil.which("time"):
        parser.error("install GNU time (Debian: time)")
    args.rows = list(dict.fromkeys(chosen))
    return args


def hbuild() -> Path:
    if named := os.environ.get("HBUILD"):
        return Path(shutil.which(named) or named).absolute()
    env = {"ROCKSDB_LIB_DIR": str(tool("rocksdb")), **os.environ}
    subprocess.run(["cargo", "build", "--release", "--locked", "--workspace"], cwd=CHECKOUT, env=env, check=True)
    return CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/hbuild"


def isolate(folder: Path) -> None:
    """Keeps the user's settings, such as a remote cache, from every tool."""
    for name in list(os.environ):
        if name.startswith(("HBUILD_", "NINJA_", "MAKEFLAGS")) and name != "HBUILD_MIRRORS_ONLY":
            del os.environ[name]
    os.environ.update(LC_ALL="C", NO_COLOR="1", XDG_CONFIG_HOME=str(folder / "no-settings"))


def main() -> int:
    args, status = arguments(), 0
    binary = hbuild()
    server = Path(os.environ.get("HBUILD_CACHE") or binary.with_name("hbuild-cache")).absolute()
    with ExitStack() as ending:
        folder = (args.keep or Path(tempfile.mkdtemp(prefix="hbuild-peers-"))).resolve()
        if not args.keep:
            ending.callback(discard, folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "runs.log").touch()
        isolate(folder)
        rig = Rig(folder, binary, server, args.scale, args.runs, args.stand_in, ending)
        print(f"Load average at the start: {os.getloadavg()[0]:.1f}, on {JOBS} cores\n\n{HEADING}", flush=True)
        for name in args.rows:
            try:
                for line in ROWS[name](rig):
                    print(line, flush=True)
                    status = max(status, int(not line.holds))
            except (Invalid, OSError) as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                status = 2
    return status


if __name__ == "__main__":
    sys.exit(main())

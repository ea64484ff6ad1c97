"""The command line of the benchmarks in this folder: measures the chosen rows, and prints their table."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from measure import Invalid, discard
from rig import CHECKOUT, JOBS, Rig, tool
from table import HEADING, Line

Row = Callable[[Rig], Iterator[Line]]

USAGE = """\
It exits with 1 if a target is missed, and with 2 if a row could not be measured. It needs GNU time,
patch, dpkg-deb and user namespaces, and installs the peers with scripts/tool. HBUILD names the binary
to measure, and HBUILD_CACHE the cache server, by default the one beside it. Without HBUILD, both are
a release build of this checkout."""


def arguments(program: str, purpose: str, rows: dict[str, Row]) -> argparse.Namespace:
    groups = {
        "rccl": [row for row in rows if row.startswith("rccl-")],
        "small": [row for row in rows if not row.startswith("rccl-")],
    }
    meanings = {name: row.__doc__ for name, row in rows.items()}
    meanings.update(rccl="the rows of RCCL, which take an hour or more", small="all the others")
    parser = argparse.ArgumentParser(
        prog=program,
        description=f"{purpose}\n\n{USAGE}",
        epilog="\n".join(["rows:", *(f"  {name:14}{meaning}" for name, meaning in meanings.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave workspaces, stores and runs.log in DIR")
    parser.add_argument("--runs", type=int, metavar="N", help="take each median of N runs")
    parser.add_argument("--scale", type=float, default=1, help="multiply the counts of actions and files")
    parser.add_argument("--stand-in", action="store_true", help="build a tiny HIP library in place of RCCL")
    parser.add_argument("--targets-only", action="store_true", help="in bench/reuse, run no peer that no target needs")
    args = parser.parse_intermixed_args()
    chosen = [row for word in args.rows or rows for row in groups.get(word, [word])]
    if unknown := [row for row in chosen if row not in rows]:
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


def main(program: str, purpose: str, rows: dict[str, Row]) -> int:
    args = arguments(program, purpose, rows)
    status = 0
    binary = hbuild()
    server = Path(os.environ.get("HBUILD_CACHE") or binary.with_name("hbuild-cache")).absolute()
    with ExitStack() as ending:
        folder = (args.keep or Path(tempfile.mkdtemp(prefix="hbuild-bench-"))).resolve()
        if not args.keep:
            ending.callback(discard, folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "runs.log").touch()
        isolate(folder)
        rig = Rig(folder, binary, server, args.scale, args.runs, args.stand_in, args.targets_only, ending)
        print(f"Load average at the start: {os.getloadavg()[0]:.1f}, on {JOBS} cores\n\n{HEADING}", flush=True)
        for name in args.rows:
            try:
                for line in rows[name](rig):
                    print(line, flush=True)
                    status = max(status, int(not line.holds))
            except (Invalid, OSError) as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                status = 2
    return status

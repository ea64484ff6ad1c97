"""Runs commands and weighs them from outside. No tool is asked what it cost."""

import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Word = str | Path

# It starts after whatever enters a peer's root, so that entering is not counted against the peer.
STOPWATCH = 'TIMEFORMAT="%3R %3U %3S"; time "$@" 2>&1'


class Invalid(Exception):
    """A command failed or did other work than its row names, so its figures mean nothing."""


@dataclass(frozen=True)
class Cost:
    """Seconds of a command with all that it starts, and the peak of its largest process."""

    wall: float
    cpu: float
    megabytes: float


def expect(holds: bool, claim: str) -> None:
    if not holds:
        raise Invalid(f"it is not so that {claim}")


def run(command: Sequence[Word], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    ended = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if ended.returncode:
        raise Invalid(f"{spell(command)} failed:\n{ended.stdout[-4000:]}{ended.stderr[-4000:]}")
    return ended


def spell(command: Sequence[Word]) -> str:
    return shlex.join(map(str, command))


def timed(command: Sequence[Word], cwd: Path, log: Path, enter: Sequence[Word] = ()) -> tuple[Cost, str]:
    """The cost of `command` and what it printed. `log` gets both, and a line that repeats it."""
    # A child of Python would inherit Python's peak memory, so GNU time starts it.
    ended = run(["time", "--format=%M", *enter, "bash", "-c", STOPWATCH, "stopwatch", *command], cwd)
    wall, user, system, kibibytes = map(float, ended.stderr.split()[-4:])
    cost = Cost(wall, user + system, kibibytes * 1024 / 1e6)
    with log.open("a") as file:
        print(f"$ cd {spell([cwd])} && {spell([*enter, *command])}", file=file)
        print(*ended.stdout.splitlines()[-20:], cost, "", sep="\n", file=file)
    return cost, ended.stdout


def alternate(runs: int, *contenders: Callable[[], Cost]) -> list[Cost]:
    """Each contender's medians. They take turns, so that a slow minute falls on them all."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [
        Cost(
            statistics.median(cost.wall for cost in costs),
            statistics.median(cost.cpu for cost in costs),
            statistics.median(cost.megabytes for cost in costs),
        )
        for costs in zip(*rounds)
    ]


def touch_memory(gigabytes: int) -> None:
    """Uses memory and frees it. A virtual machine hands idle pages back to its host, and their first
    use then costs ten times as much as writing them to a file."""
    run([sys.executable, "-c", f"b'x' * ({gigabytes} << 30)"])


def discard(*paths: Path) -> None:
    """Removes files and folders, also read-only ones."""
    for path in filter(os.path.lexists, paths):
        if subprocess.run(["rm", "-rf", path], stderr=subprocess.DEVNULL, check=False).returncode:
            run(["chmod", "-R", "u+rwX", path])
            run(["rm", "-rf", path])


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)

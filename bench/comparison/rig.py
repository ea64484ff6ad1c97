"""What all rows share: the folder, the binaries, the scale, and how hbuild is run and checked."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from measure import Cost, Invalid, Word, discard, run, timed

CHECKOUT = Path(__file__).resolve().parents[2]
JOBS = str(len(os.sched_getaffinity(0)))


@dataclass(frozen=True)
class Summary:
    """The closing lines of a build. They cost hbuild nothing extra, as `--report` would."""

    ran: int
    remote: int
    # For each kind of step, with its GPU target, how many ran and how many were cached.
    kinds: dict[str, tuple[int, int]]

    @staticmethod
    def read(printed: str) -> "Summary":
        last = re.search(r"^Built .*: ([\d,]+) actions? ran, [\d,]+ cached(?:, ([\d,]+) from)?", printed, re.MULTILINE)
        if not last:
            raise Invalid(f"hbuild printed no summary:\n{printed[-2000:]}")
        ran, remote = (int(count.replace(",", "")) for count in last.groups("0"))
        rows = re.findall(r"^  ([a-z][\w-]*(?: gfx\w+)?) +(\d+) +(\d+)", printed, re.MULTILINE)
        return Summary(ran, remote, {kind: (int(done), int(cached)) for kind, done, cached in rows})

    def ran_of(self, pattern: str) -> int:
        return sum(ran for kind, (ran, _) in self.kinds.items() if re.search(pattern, kind))

    def cached_of(self, pattern: str) -> int:
        return sum(cached for kind, (_, cached) in self.kinds.items() if re.search(pattern, kind))


@dataclass(frozen=True)
class Step:
    kind: str
    gpu: str | None
    cpu: float


@dataclass(frozen=True)
class Report:
    """What only hbuild can tell of a build: the CPU seconds of each step that ran, and its own peak."""

    ran: list[Step]
    megabytes: float

    @staticmethod
    def read(path: Path) -> "Report":
        report = json.loads(path.read_text())
        ran = [action for action in report["actions"] if action["status"] == "ran"]
        steps = [Step(action["kind"], action["gpu"], action["cpu_ms"] / 1000) for action in ran]
        return Report(steps, report["peak_rss_bytes"] / 1e6)

    def steps(self, pattern: str) -> list[Step]:
        return [step for step in self.ran if re.search(pattern, step.kind)]


@dataclass(frozen=True)
class Rig:
    folder: Path
    binary: Path
    server: Path
    scale: float
    runs: int | None
    stand_in: bool
    targets_only: bool
    # Stops the servers that rows have started.
    ending: ExitStack

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def fresh(self, name: str) -> Path:
        discard(self.folder / name)
        (self.folder / name).mkdir(parents=True)
        return self.folder / name

    def timed(self, command: Sequence[Word], cwd: Path, enter: Sequence[Word] = ()) -> tuple[Cost, str]:
        return timed(command, cwd, self.folder / "runs.log", enter)

    def command(self, workspace: Path, *args: Word) -> None:
        """Runs hbuild, untimed. A workspace's store lies beside it."""
        run([self.binary, *args, "--store", workspace.parent / "store"], workspace)

    def build(self, workspace: Path, *args: Word) -> tuple[Cost, Summary]:
        cost, printed = self.timed([self.binary, *args, "-j", JOBS, "--store", workspace.parent / "store"], workspace)
        return cost, Summary.read(printed)

    def reported(self, workspace: Path, *args: Word) -> tuple[Cost, Report]:
        """A build whose cost includes writing its report."""
        report = workspace.parent / "report.json"
        cost, _ = self.build(workspace, *args, "--report", report)
        return cost, Report.read(report)


@cache
def tool(name: str) -> Path:
    return Path(run([CHECKOUT / "scripts/tool", name]).stdout.strip())


def edges_run(printed: str) -> int:
    """How many commands ninja ran."""
    return len(re.findall(r"^\[\d+/\d+\] ", printed, re.MULTILINE))


def settle() -> None:
    """Waits until hbuild and ccache trust the stamps of new files. They read younger ones again."""
    time.sleep(2.1)

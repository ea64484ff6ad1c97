#!/usr/bin/env python3
"""Estimates the time of a build on farms of several sizes, from the trace of a local one.

Record the trace of a cold build with `hbuild LABEL --profile FILE`. Its steps are replayed with the
times that they took, each as soon as those that it read from have ended and a core is free.
"""

import argparse
import heapq
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# The kinds of nested step that go to a farm.
REMOTE = re.compile(r".*-compile|device-link|whole-link|preprocess")


@dataclass(frozen=True)
class Step:
    id: int
    parent: int | None
    needs: tuple[int, ...]
    name: str
    is_remote: bool
    start: float
    seconds: float


def read(trace: Path) -> list[Step]:
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    steps = [
        Step(
            event["args"]["id"],
            event["args"]["parent"],
            tuple(event["args"]["needs"]),
            event["name"],
            event["args"]["parent"] is not None and bool(REMOTE.fullmatch(event["cat"])),
            event["ts"] / 1e6,
            event["dur"] / 1e6,
        )
        for event in events
    ]
    return sorted(steps, key=lambda step: step.id)


def covered(steps: list[Step]) -> float:
    """For how long at least one of `steps` ran."""
    total = reached = 0.0
    for step in sorted(steps, key=lambda step: step.start):
        end = step.start + step.seconds
        total += max(0, end - max(step.start, reached))
        reached = max(reached, end)
    return total


def replay(steps: list[Step], cores: int, own_cores: int, overhead: float) -> list[Step]:
    """The steps with their new times. With no history, those that were asked for first go first."""
    by_id = {step.id: step for step in steps}
    waiting = {step.id: {need for need in step.needs if need in by_id} for step in steps}
    readers: dict[int, list[int]] = defaultdict(list)
    for reader, needs in waiting.items():
        for need in needs:
            readers[need].append(reader)
    free = {True: cores, False: own_cores}
    ready = {side: [step.id for step in steps if step.is_remote == side and not waiting[step.id]] for side in free}
    running: list[tuple[float, int]] = []
    now, done = 0.0, []
    while True:
        for side, queue in ready.items():
            while queue and free[side]:
                step = by_id[heapq.heappop(queue)]
                seconds = step.seconds + overhead * side
                done.append(Step(step.id, step.parent, step.needs, step.name, side, now, seconds))
                heapq.heappush(running, (now + seconds, step.id))
                free[side] -= 1
        if not running:
            return done
        now, ended = heapq.heappop(running)
        free[by_id[ended].is_remote] += 1
        for reader in readers[ended]:
            waiting[reader].remove(ended)
            if not waiting[reader]:
                heapq.heappush(ready[by_id[reader].is_remote], reader)


def last_chain(steps: list[Step]) -> list[Step]:
    """The step that ended last, after the one that it waited for longest, and so on back."""
    by_id, chain = {step.id: step for step in steps}, list[Step]()
    while steps:
        chain.insert(0, max(steps, key=lambda step: step.start + step.seconds))
        steps = [by_id[need] for need in chain[0].needs if need in by_id]
    return chain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("cores", type=int, nargs="*", default=[16, 128, 1024], help="the sizes of farm")
    parser.add_argument("--own-cores", type=int, default=8, metavar="N", help="those of the machine that runs hbuild")
    parser.add_argument("--overhead", type=float, default=0.6, metavar="SECONDS", help="what a farm adds to a step")
    args = parser.parse_args()
    if min(*args.cores, args.own_cores) < 1:
        parser.error("a machine has at least one core")
    try:
        steps = read(args.trace)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{args.trace} is no trace of `hbuild --profile`: {error}")
    remote = [step for step in steps if step.is_remote]
    if not remote:
        parser.error("no compile ran in that build: record a cold one")

    # The action that compiled the most is replayed. All else takes as long as it did.
    busiest = max({step.parent for step in remote}, key=lambda it: sum(step.parent == it for step in remote))
    inner = [step for step in steps if step.parent == busiest]
    recorded = covered([step for step in steps if step.parent is None])
    fixed = recorded - covered(inner)
    work = sum(step.seconds for step in inner if step.is_remote)
    print(f"Recorded: {recorded:.0f} s, of which {fixed:.0f} s are outside the compiler's steps.")
    print(f"{sum(step.is_remote for step in inner)} steps would go to a farm, and took {work:.0f} s.\n")
    print("| Cores | Estimate, s | Cores in use, on average |\n|--:|--:|--:|")
    for cores in args.cores:
        replayed = replay(inner, cores, args.own_cores, args.overhead)
        seconds = fixed + max(step.start + step.seconds for step in replayed)
        print(f"| {cores:,} | {seconds:.0f} | {work / seconds:.0f} |")
    print(f"\nOn {args.cores[-1]:,} cores, the last chain is:")
    for step in last_chain(replayed):
        print(f"  {step.seconds:6.1f} s from {step.start:6.1f} s  {step.name}")


if __name__ == "__main__":
    main()

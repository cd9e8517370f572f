"""Run many schedules: `python -m fedquorum.sim.schedules --count 100000`."""

import gc
import os
import sys
import time
from argparse import ArgumentParser
from collections import Counter

from fedquorum.sim.schedules.schedule import Schedule
from fedquorum.sim.workers import fork_pool

PROGRESS_EVERY = 1000
# Enough that one slow schedule leaves no worker idle.
QUEUED = 1000


def play(seed: int) -> tuple[Counter[str], str | None]:
    # One collection of the last schedule's objects, in place of many that find nothing.
    gc.disable()
    gc.collect(0)
    try:
        return Schedule(seed).play(), None
    except Exception as error:
        return Counter(), f"seed {seed}: {type(error).__name__}: {error}"


def main() -> int:
    parser = ArgumentParser(description="Check the protocol against seeded schedules of faults.")
    parser.add_argument("--count", type=int, default=1000, help="how many schedules")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.process_cpu_count())
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    totals: Counter[str] = Counter()
    failures, start = 0, time.monotonic()
    with fork_pool(arguments.processes) as pool:
        for done, (tally, failure) in enumerate(pool.map(play, seeds, buffersize=QUEUED), 1):
            totals += tally
            if failure:
                failures += 1
                print(failure, flush=True)
            if done % PROGRESS_EVERY == 0:
                print(f"{done} schedules, {failures} failed", file=sys.stderr, flush=True)
    for name, total in sorted(totals.items()):
        print(f"{name:>20} {total:>12,}")
    print(f"{len(seeds):,} schedules in {time.monotonic() - start:.0f} s, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())

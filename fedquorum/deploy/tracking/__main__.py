"""Follow a run folder, and send its figures until stdin says how the run ended."""

import select
import sys
import time
from collections import defaultdict
from pathlib import Path

from fedquorum.audit.following import LOOK_SECONDS
from fedquorum.audit.report.rounds import Rounds
from fedquorum.deploy.tracking.figures import figures_by_round
from fedquorum.deploy.tracking.trackers import TRACKERS, Tracker
from fedquorum.node.folder import RunFolder

POLL_SECONDS = 0.5
QUIET_SECONDS = 2.0
"""Nodes log their parts of a round a little after one another."""


def follow(tracker: Tracker, run: RunFolder) -> None:
    rounds, first = Rounds(run), tracker.last_round() + 1
    sent: dict[int, set[str]] = defaultdict(set)
    changed_at: dict[int, float] = {}
    due: dict[int, dict[str, float]] = {}
    while True:
        status = None
        if select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            status = sys.stdin.readline().strip() or "KILLED"
            # A reader looks for a further validator's chain only so often.
            time.sleep(LOOK_SECONDS)
        before = rounds.version
        rounds.refresh()
        for number, figures in figures_by_round(rounds, first, before):
            due[number], changed_at[number] = figures, time.monotonic()
        for number in sorted(due):
            if not status and time.monotonic() < changed_at[number] + QUIET_SECONDS:
                break
            # Test figures may come long after the rest.
            new = {
                name: value for name, value in due.pop(number).items() if name not in sent[number]
            }
            tracker.log(number, new)
            sent[number] |= new.keys()
        if status:
            return tracker.close(status)


if __name__ == "__main__":
    try:
        _run = RunFolder(Path(sys.argv[2]))
        follow(TRACKERS[sys.argv[1]](_run), _run)
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))

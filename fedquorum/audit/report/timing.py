"""Where each round's time went, by the nodes' own logs.

A round is timed on the clock of one validator, from its commit of the round before to its commit
of this one. Its wait for updates is divided along the device whose update came last.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fedquorum.audit.report.logs import Logs, RoundLog, Sitting
from fedquorum.node.events import Span
from fedquorum.node.folder import RunFolder

PARTS = (
    "training",
    "throttle",
    "transfer",
    "waiting",
    "evaluation",
    "consensus",
    "aggregation",
    "other",
)
PART_OF_PHASE = {
    "download": "transfer",
    "train": "training",
    "upload": "transfer",
    "seal": "consensus",
    "attest": "evaluation",
    "aggregate": "aggregation",
    "settle": "consensus",
}
DEVICE_PHASES = ("download", "train", "upload")
VALIDATOR_PHASES = ("collect", "seal", "attest", "aggregate", "settle")

Seconds = dict[str, float]


@dataclass(frozen=True)
class RoundTime:
    """Times are seconds, and the `PARTS` add up to `wall`."""

    round: int
    wall: float
    training: float
    throttle: float
    """The last device's waits for its compute and bandwidth shares."""
    transfer: float
    waiting: float
    """For devices that were starting, dead or late, or whose logs are not in the folder."""
    evaluation: float
    consensus: float
    """From being ready for each of the two blocks to its commit, view changes included."""
    aggregation: float
    other: float
    view_changes: int
    messages: int
    """Sent by the nodes whose logs are in the folder. A broadcast counts once."""
    bytes: int
    timed_by: int
    """The member on whose clock the round was timed."""
    waited_for: int | None
    """The member whose update came last."""


def round_times(run: RunFolder) -> list[RoundTime]:
    """Every round that some node in the folder has logged to its end."""
    logs = Logs(run)
    times = (round_time(logs, number) for number in sorted(logs.read()))
    return [time for time in times if time]


def round_time(logs: Logs, number: int) -> RoundTime | None:
    log = logs.rounds[number]
    finishers = [node for node, sittings in log.sittings.items() if sittings[-1].settled]
    if not finishers:
        return None
    # The leader's log is whole by the time that the round's line is printed.
    # Runs of format 1 keep the times that their release gave.
    leader = log.settled.leader if log.settled and not logs.run.spec.eras else None
    timer = min(finishers, key=lambda n: (_shortcomings(log.sittings[n]), n != leader, n))
    seconds: Seconds = defaultdict(float)
    waited_for = None
    for span in log.spans(timer):
        if span.phase == "collect" and logs.simulated:
            # Devices take turns on the cores, so the slowest of them explains nothing.
            seconds["training"] += span.end - span.start
        elif span.phase == "collect":
            waited_for = _divide_wait(span, log, seconds)
        elif span.phase in VALIDATOR_PHASES:
            seconds[PART_OF_PHASE[span.phase]] += span.end - span.start
        elif timer not in logs.run.spec.at(2 * number).validators:
            _add(span, span.end - span.start, seconds)
    # The pause before a restart or a resumed run lies between sittings.
    wall = sum(sitting.end - sitting.start for sitting in log.sittings[timer])
    seconds["other"] = max(0.0, wall - sum(seconds.values()))
    return RoundTime(
        number,
        wall,
        **{part: seconds[part] for part in PARTS},
        view_changes=sum(log.views.values()),
        messages=log.messages,
        bytes=log.bytes,
        timed_by=timer,
        waited_for=waited_for,
    )


def _shortcomings(sittings: Sequence[Sitting]) -> tuple[int, int, bool]:
    """The best witness saw every phase, in one process that was not catching up before."""
    phases = {span.phase for sitting in sittings for span in sitting.spans}
    caught_up = sittings[0].follows < len(VALIDATOR_PHASES)
    return len(set(VALIDATOR_PHASES) - phases), len(sittings), caught_up


def _divide_wait(collect: Span, log: RoundLog, seconds: Seconds) -> int | None:
    """Add the parts of a validator's wait for updates, and return the device that came last."""
    missing = log.settled.missing if log.settled else ()
    paths = {
        device: path
        for device, sittings in log.sittings.items()
        if device not in missing and (path := _path(sittings, collect))
    }
    if not paths:
        seconds["waiting"] += collect.end - collect.start
        return None
    # Receipts can come back after the wait is over; then the last to finish training decides.
    last = max(paths, key=lambda d: [min(span.end, collect.end) for span in reversed(paths[d])])
    reached = min(collect.end, max(collect.start, paths[last][0].start))
    # A device that is up learns of the round when the block before has travelled to it.
    seconds["waiting" if last in log.newcomers else "transfer"] += reached - collect.start
    for span in paths[last]:
        start, end = max(span.start, reached), min(span.end, collect.end)
        if start < end:
            _add(span, end - start, seconds)
            reached = end
    # An upload ends with f+1 receipts, and this validator's copy may still be on its way.
    all_known = log.settled and not missing and len(paths) >= log.settled.updates
    seconds["transfer" if all_known else "waiting"] += collect.end - reached
    return last


def _path(sittings: Sequence[Sitting], collect: Span) -> list[Span]:
    """A device's way to its update, on the clock of `collect`."""
    spans = [span for span in sittings[-1].spans if span.phase in DEVICE_PHASES]
    shift = clock_shift(spans, collect.start, collect.end)
    return [
        Span(span.round, span.phase, span.start + shift, span.end + shift, span.throttled)
        for span in spans
        if span.phase != "download" or len(spans) > 1
    ]


def clock_shift(spans: Sequence[Span], start: float, end: float) -> float:
    """Spans that lie wholly outside their round are on another clock: start them with it."""
    if not spans or any(span.start <= end and start <= span.end for span in spans):
        return 0.0
    return start - min(span.start for span in spans)


def _add(span: Span, length: float, seconds: Seconds) -> None:
    throttled = min(max(span.throttled, 0.0), length)
    seconds["throttle"] += throttled
    seconds[PART_OF_PHASE[span.phase]] += length - throttled

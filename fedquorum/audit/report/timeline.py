"""What each node did during one round."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from fedquorum.audit.report.logs import Logs
from fedquorum.audit.report.timing import DEVICE_PHASES, PART_OF_PHASE, clock_shift, round_time
from fedquorum.node.events import Span

MOST_LANES = 40


class Bar(Struct, frozen=True):
    lane: int
    part: str
    phase: str
    start: float
    seconds: float


class Timeline(Struct, frozen=True):
    title: str
    caption: str
    axis: str
    key: str
    lanes: list[str]
    bars: list[Bar]


def timeline(names: Sequence[str], logs: Logs, number: int) -> Timeline:
    # Validating comes first, and then every member's training.
    spans: dict[tuple[bool, int], list[tuple[float, Span]]] = {}
    for node, start, span in _placed(logs, number):
        member = node if span.device is None else span.device
        spans.setdefault((span.phase in DEVICE_PHASES, member), []).append((start, span))
    # Of many devices, those that ended last are the ones that the round waited for.
    ends = {key: max(start + s.end - s.start for start, s in each) for key, each in spans.items()}
    shown = sorted(ends, key=lambda key: (key[0], -ends[key]))[:MOST_LANES]
    lanes, bars = [], []
    for lane, (trains, member) in enumerate(sorted(shown)):
        validator = "validators" if logs.simulated else f"{names[member]} as validator"
        lanes.append(names[member] if trains else validator)
        bars += [bar for start, span in spans[trains, member] for bar in _bars(lane, start, span)]
    caption = (
        "Devices took turns on the cores, and are drawn as if they had all started at once."
        if logs.simulated
        else "Validators wait for updates until their first bar. "
        "Throttle waits are spread over a phase, and drawn at its end."
    )
    caption += f" Only the {MOST_LANES} lanes that ended last are drawn." * (
        len(spans) > MOST_LANES
    )
    title, axis = f"Timeline of round {number}", "Time since the round began (s)"
    return Timeline(title, caption, axis, "timeline", lanes, bars)


def _placed(logs: Logs, number: int) -> Iterator[tuple[int, float, Span]]:
    """Each node's spans, with their starts from the round's beginning or its last resumption."""
    log, time = logs.rounds[number], round_time(logs, number)
    if time is None:
        return
    frame = log.sittings[time.timed_by][-1]
    for node, sittings in log.sittings.items():
        shift = clock_shift(sittings[-1].spans, frame.start, frame.end) - frame.start
        for span in log.spans(node):
            if span.phase != "collect" and span.end + shift >= 0:
                yield node, span.start + shift, span


def _bars(lane: int, start: float, span: Span) -> Iterator[Bar]:
    length = span.end - span.start
    working = length - min(max(span.throttled, 0), length)
    yield Bar(lane, PART_OF_PHASE[span.phase], span.phase, round(start, 5), round(working, 5))
    if working < length:
        phase = f"{span.phase}, throttled"
        yield Bar(lane, "throttle", phase, round(start + working, 5), round(length - working, 5))

"""The nodes' logs, sorted by round. Times of different nodes may be on different clocks."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fedquorum.chain.blocks import round_of, settle_height
from fedquorum.node.events import (
    Committed,
    Evaluated,
    Event,
    EventReader,
    Evidence,
    Refused,
    Rejected,
    Settled,
    Silent,
    Span,
    Started,
    Submitted,
    Tested,
    Traffic,
)
from fedquorum.node.folder import RunFolder

Metrics = dict[str, float | None]
Mishap = Started | Rejected | Refused | Evidence | Silent


@dataclass
class Sitting:
    """What one process did in one round. A node that restarts has several sittings in it."""

    start: float
    end: float
    follows: int = 0
    """How many spans the same process logged in the round before."""
    settled: bool = False
    spans: list[Span] = field(default_factory=list)


@dataclass
class RoundLog:
    sittings: dict[int, list[Sitting]] = field(default_factory=dict)
    """By node. A simulated run has one node, whose spans name their devices."""
    newcomers: set[int] = field(default_factory=set)
    """The nodes whose process started, or trained for the first time, in this round."""
    views: dict[int, int] = field(default_factory=dict)
    """By height."""
    settled: Settled | None = None
    metrics: Metrics = field(default_factory=dict)
    submitted: dict[int, Metrics] = field(default_factory=dict)
    tested: dict[int, Metrics] = field(default_factory=dict)
    messages: int = 0
    bytes: int = 0
    dropped: int = 0
    incidents: list[tuple[int, Mishap]] = field(default_factory=list)
    """Each with the node that logged it."""

    def spans(self, node: int) -> list[Span]:
        return [span for sitting in self.sittings.get(node, ()) for span in sitting.spans]


@dataclass
class _Process:
    since: float | None = None
    """When it started or settled a round, until its next sitting begins there."""
    sitting: tuple[int, Sitting] | None = None
    has_trained: bool = False


class Logs:
    """Follows logs that may still be growing."""

    def __init__(self, run: RunFolder, *, from_end: bool = False) -> None:
        self.simulated = run.manifest.mode == "simulated"
        self.run = run
        self.rounds: dict[int, RoundLog] = defaultdict(RoundLog)
        self.dropped: Counter[str] = Counter()
        """Messages, by cause."""
        self._readers = [
            EventReader(run.node(node).events, from_end=from_end) for node in self._logging()
        ]
        self._processes: dict[int, _Process] = {}
        self._furthest: Counter[int] = Counter()
        self._working_in: Counter[int] = Counter()

    @property
    def nodes(self) -> set[int]:
        """Those whose logs are here."""
        return set(self._processes)

    def read(self) -> set[int]:
        """Take in what was logged since the last call, and return the rounds that it concerns."""
        run, changed = self.run, set()
        members = len(run.spec.genesis.members)
        for node in self._logging()[len(self._readers) :]:
            self._readers.append(EventReader(run.node(node).events))
        for node, reader in enumerate(self._readers):
            for event in reader.read():
                if all(0 <= member < members for member in _members_in(event)):
                    number = self._round_of(node, event)
                    self._take(node, event, self.rounds[number])
                    changed.add(number)
        return changed

    def _logging(self) -> range:
        return range(1 if self.simulated else len(self.run.spec.genesis.members))

    def _round_of(self, node: int, event: Event) -> int:
        """A node that lost its disk believes itself in an early round, but works in a later one."""
        self._furthest[node] = max(self._furthest[node], event.round)
        if isinstance(event, Committed):
            self._working_in[node] = max(self._working_in[node], round_of(event.height + 1))
        if isinstance(event, Started | Silent):
            return max(self._furthest[node], self._working_in[node])
        return self._furthest[node] if isinstance(event, Traffic) else event.round

    def _take(self, node: int, event: Event, log: RoundLog) -> None:
        match event:
            case Started():
                if node in self._processes:
                    log.incidents.append((node, event))
                self._processes[node] = _Process(event.time)
                log.newcomers.add(node)
            case Span() if event.start <= event.end:
                self._sitting(node, event.round, event.start, event.end).spans.append(event)
                if event.phase == "train" and not self._processes[node].has_trained:
                    self._processes[node].has_trained = True
                    log.newcomers.add(node)
            case Committed():
                log.views.setdefault(event.height, event.view)
                sitting = self._sitting(node, event.round, event.time, event.time)
                if event.height == settle_height(event.round):
                    sitting.settled, self._processes[node].since = True, event.time
            case Settled():
                log.settled = event
            case Evaluated():
                log.metrics = log.metrics or event.metrics
            case Submitted():
                log.submitted[node if event.device is None else event.device] = event.metrics
            case Tested():
                log.tested[event.device] = event.metrics
            case Traffic():
                log.messages += event.messages_sent
                log.bytes += event.bytes_sent
                log.dropped += sum(event.dropped.values())
                self.dropped.update(event.dropped)
            case Rejected() | Refused() | Evidence() | Silent():
                log.incidents.append((node, event))

    def _sitting(self, node: int, round_number: int, start: float, end: float) -> Sitting:
        process = self._processes.setdefault(node, _Process())
        number, sitting = process.sitting or (0, None)
        if sitting is None or number != round_number:
            follows = len(sitting.spans) if sitting and number == round_number - 1 else 0
            # Without the line that says when the round began, its first span must do.
            sitting = Sitting(start if process.since is None else process.since, end, follows)
            process.sitting, process.since = (round_number, sitting), None
            earlier = self.rounds[round_number].sittings.setdefault(node, [])
            # A node that lost its disk fetches old rounds again, which is no part of their time.
            if not any(each.settled for each in earlier):
                earlier.append(sitting)
        sitting.start, sitting.end = min(sitting.start, start), max(sitting.end, end)
        return sitting


def _members_in(event: Event) -> tuple[int, ...]:
    match event:
        case Span(device=int(member)) | Submitted(device=int(member)) | Rejected(device=member):
            return (member,)
        case Refused(leader=member) | Evidence(offender=member) | Tested(device=member):
            return (member,)
        case Silent(members=members):
            return members
    return ()

"""Each round's figures, from the chain and the nodes' logs, kept up to date as a run grows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np
from msgspec import Struct

from fedquorum.audit.explain import BlockFacts, Explanation, explain
from fedquorum.audit.following import Follower
from fedquorum.audit.report.incidents import Incident, logged_incidents, recorded_incidents
from fedquorum.audit.report.logs import Logs, Metrics, RoundLog
from fedquorum.audit.report.timing import PARTS, round_time
from fedquorum.audit.source import FolderSource, Source
from fedquorum.audit.spending import Accounts
from fedquorum.chain.blocks import settle_height
from fedquorum.node.ending import Ending, ending_of
from fedquorum.node.folder import RunFolder
from fedquorum.scoring import time_model
from fedquorum.scoring.fairness import fairness
from fedquorum.scoring.sites import worst_site

SEALED_ONLY = ("score", "shapley")


class Round(Struct, frozen=True):
    round: int
    version: int
    """That of the `Rounds` in which it last changed."""
    figures: dict[str, Any]
    """Numbers and names. A figure that the round lacks is absent."""
    devices: dict[str, list[float | None]]
    """Each list is in member order."""
    incidents: list[Incident]
    blocks: list[BlockFacts]


@dataclass
class DeviceTotal:
    rounds: int = 0
    """In how many it was a member."""
    selected: int = 0
    missed: int = 0
    scored: int = 0
    score: float = 0.0
    weight: float = 0.0
    shapley: float = 0.0
    last_loss: float | None = None
    epsilon: float | None = None
    tested_round: int = 0
    tested: Metrics = field(default_factory=dict)
    """The model of that round on the device's own test data."""


@dataclass
class _Recorded:
    """The part of a round that is on the chain, and so never changes."""

    figures: dict[str, Any]
    devices: dict[str, dict[int, float]] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    blocks: list[BlockFacts] = field(default_factory=list)


class Rounds:
    """For one thread at a time. `refresh` reads only what is new."""

    def __init__(self, run: RunFolder) -> None:
        self._chain = Follower(run)
        self.logs = Logs(run)
        self.settled: list[Round] = []
        self.totals: list[DeviceTotal] = []
        self.columns: dict[str, None] = {}
        """The names of the figures that some round has, in order."""
        self.version = 0
        self.ending = Ending("running")
        self.planned = run.spec.genesis.rounds
        """The number of the run's last round."""
        self._accounts = Accounts(run.spec.genesis)
        self._recorded: list[_Recorded] = []
        self._unread: set[int] = set()

    @property
    def run(self) -> RunFolder:
        return self._chain.run

    @property
    def source(self) -> Source:
        source: Source = FolderSource(self.run, self._chain.store)
        # Or each explanation would read all the logs again.
        source.run, source.accounts = None, self._accounts
        return source

    def close(self) -> None:
        self._chain.store.close()

    def refresh(self) -> None:
        before = self.run
        # First, so that a run which has ended is read to its end.
        ending = ending_of(self.run.path)
        self._chain.look(at_once=ending != self.ending)
        self.planned = self.run.spec.chain_state_after(self._chain.store.head()).last_round
        height = self._chain.store.height
        self.run.spec = self.source.follow(height)
        if newcomers := self.run.spec.genesis.members[len(self.totals) :]:
            self.totals += (DeviceTotal() for _ in newcomers)
            self._unread.update(range(1, len(self._recorded) + 1))
        self.logs.run = self.run
        self._unread |= self.logs.read()
        for number in range(len(self._recorded) + 1, height // 2 + 1):
            self._recorded.append(
                self._record(explain(self.source, None, number, in_sentences=False))
            )
            self._unread.add(number)
        if self._unread or self.run is not before or ending != self.ending:
            self.ending = ending
            self.version += 1
        for number in sorted(self._unread):
            if 1 <= number <= len(self._recorded):
                joined = self._join(number)
                self.settled[number - 1 : number] = [joined]
                self.columns |= dict.fromkeys(joined.figures)
        self._unread.clear()

    def _record(self, explained: Sequence[Explanation]) -> _Recorded:
        rows, first = [each.row for each in explained], explained[0]
        ids = {member.name: member.id for member in self.run.spec.genesis.members}
        by_device = {ids[each.row.device]: each for each in explained}
        for device, each in by_device.items():
            total = self.totals[device]
            total.rounds += 1
            total.selected += each.row.selected
            total.missed += each.row.standing == "missing"
            total.weight += each.row.weight
            total.epsilon = each.row.epsilon
            if each.update:
                total.scored += 1
                total.score += each.row.score
                total.shapley += each.row.shapley
                total.last_loss = each.update.reported_loss if each.row.epsilon is None else None
        figures = {
            "leader": first.row.leader,
            "model_hash": first.row.model_hash,
            "updates": sum(each.update is not None for each in explained),
            "selected": sum(row.selected for row in rows),
            "view_changes": first.seal.view + first.settle.view,
            "modelled_time": self._modelled_time(by_device),
            **self._fairness(),
            **_spreads(explained),
        }
        devices = {
            name: {
                d: getattr(each.row, name)
                for d, each in by_device.items()
                if each.update or name not in SEALED_ONLY
            }
            for name in (
                *SEALED_ONLY,
                "weight",
                "compute_share",
                "bandwidth_share",
                *["epsilon"] * (first.row.epsilon is not None),
            )
        }
        return _Recorded(
            figures, devices, recorded_incidents(self.source, explained), [first.seal, first.settle]
        )

    def _modelled_time(self, explained: Mapping[int, Explanation]) -> float | None:
        genesis, number = self.run.spec.genesis, len(self._recorded) + 1
        shares: Sequence[int] = genesis.start.compute_shares
        if number > 1 and (before := self.source.block(settle_height(number - 1)).block.settlement):
            shares = before.following.compute_shares
        invited = [d for d, each in explained.items() if each.row.standing != "uninvited"]
        if not all(shares[device] for device in invited):
            return None
        samples = [genesis.members[device].samples for device in invited]
        return time_model.round_time(
            samples,
            [shares[device] for device in invited],
            sum(each.row.selected for each in explained.values()),
            genesis.training.steps_for(max(samples, default=0)),
        )

    def _fairness(self) -> dict[str, float]:
        """Over the loss that each device last reported."""
        members = zip(self.totals, self.run.spec.genesis.members, strict=True)
        known = [(t.last_loss, member.samples) for t, member in members if t.last_loss is not None]
        if not known:
            return {}
        fair = fairness([loss for loss, _ in known], [samples for _, samples in known], ())
        return fair.of_losses

    def _join(self, number: int) -> Round:
        recorded, log = self._recorded[number - 1], self.logs.rounds[number]
        figures = {**self._measured(number), **_quality(log), **recorded.figures}
        for device, metrics in log.tested.items():
            if number >= (total := self.totals[device]).tested_round:
                total.tested_round, total.tested = number, metrics
        sites = {}
        if worst := worst_site(log.tested):
            site, name, value = worst
            figures |= {"worst_site": self.run.spec.name(site), f"worst_site_{name}": value}
            tested = (log.tested.get(device, {}) for device in range(len(self.totals)))
            sites = {f"site_{name}": [_tidy(each.get(name)) for each in tested]}
        training: list[float | None] = [None] * len(self.totals)
        for node in log.sittings:
            for span in log.spans(node):
                if span.phase == "train":
                    training[node if span.device is None else span.device] = span.end - span.start
        members = range(len(self.totals))
        columns = {name: list(map(each.get, members)) for name, each in recorded.devices.items()}
        return Round(
            number,
            self.version,
            {name: _tidy(value) for name, value in figures.items() if _tidy(value) is not None},
            {**columns, "training_seconds": list(map(_tidy, training)), **sites},
            [*recorded.incidents, *logged_incidents(self.run.spec, self.logs, number)],
            recorded.blocks,
        )

    def _measured(self, number: int) -> dict[str, Any]:
        if (time := round_time(self.logs, number)) is None:
            return {}
        figures = {f"{part}_seconds": getattr(time, part) for part in ("wall", *PARTS)}
        if self.logs.simulated:
            return figures
        name = self.run.spec.name
        return figures | {
            "timed_by": name(time.timed_by),
            "waited_for": None if time.waited_for is None else name(time.waited_for),
            "messages": time.messages,
            "bytes": time.bytes,
            "dropped_messages": self.logs.rounds[number].dropped,
        }


def _spreads(explained: Sequence[Explanation]) -> dict[str, float]:
    """For each figure, the widest gap between two validators, as a part of its largest value."""
    attested: dict[str, list[list[float]]] = defaultdict(list)
    for each in explained:
        for name in each.medians:
            attested[name].append([figures[name] for figures in each.attested.values()])
    return {
        f"spread_{name}": float(np.ptp(values, axis=1).max() / (np.abs(values).max() or 1))
        for name, values in attested.items()
    }


def _quality(log: RoundLog) -> dict[str, float | None]:
    figures = {f"test_{name}": value for name, value in log.metrics.items()}
    personal = (metrics.get("personal_accuracy") for metrics in log.submitted.values())
    if known := [accuracy for accuracy in personal if accuracy is not None]:
        figures["personal_accuracy"] = fmean(known)
    return figures


def _tidy(value: Any) -> Any:
    """Nine decimals, like the chain's figures. JSON has no infinity."""
    if isinstance(value, float):
        return round(value, 9) if isfinite(value) else None
    return value

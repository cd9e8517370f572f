"""Let a user's function, which works in floats, serve as a part, and check what it returns."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from random import Random
from typing import Any

import numpy as np

from fedquorum.config.rules import Rules
from fedquorum.config.section import MOST_INVITED
from fedquorum.errors import RunError
from fedquorum.protocol.limits import LONGEST_MEMORY_NAME, MOST_MEMORY_VECTORS
from fedquorum.protocol.parts.combination import by_coordinate
from fedquorum.protocol.parts.own import Device, OwnPart, Round
from fedquorum.protocol.parts.tally import ByDevice, Part, Refusal, Tally
from fedquorum.protocol.reasons import Reason
from fedquorum.scoring.fixed import ONE, to_fixed
from fedquorum.scoring.shapley import Floats

# Keeps the user's names apart from those of the built-in parts.
MEMORY_PREFIX = "own "
# The rest is left to the built-in parts.
MOST_OWN_VECTORS = MOST_MEMORY_VECTORS - 8


def _is_finite(value: Any) -> bool:
    try:
        return isinstance(value, Real) and isfinite(value)
    except OverflowError:
        return False


@dataclass(frozen=True)
class Expected:
    words: str
    holds: Callable[[Any], bool]


VERDICT = Expected("True or False", lambda value: isinstance(value, bool | np.bool_))
NUMBER = Expected("a finite number", _is_finite)
CLAIM = Expected("a finite number of 0 or more", lambda value: NUMBER.holds(value) and value >= 0)


def adapt(name: str, own: OwnPart[Any]) -> Part[Any]:
    rule = getattr(_Adapter(f"{own.kind} {name}", own), own.kind)
    if own.kind == "combination":
        rule = by_coordinate(rule)
    return Part(rule, own.figures, ("grades",) if own.grades else ())


@dataclass(frozen=True)
class _Adapter:
    """A method for each kind of part, with the signature of the built-in rules of that kind."""

    title: str
    own: OwnPart[Any]

    def invitation(self, tally: Tally) -> list[int]:
        verdicts = self._ask(tally, tally.present, VERDICT)
        if not any(verdicts.values()):
            raise RunError(f"the {self.title} invited nobody to round {tally.round}")
        if sum(map(bool, verdicts.values())) > MOST_INVITED:
            raise RunError(f"the {self.title} invited more than {MOST_INVITED} devices")
        return [device for device, invited in verdicts.items() if invited]

    def valuation(self, tally: Tally) -> ByDevice:
        return _fixed(self._ask(tally, tally.sealed, NUMBER))

    def reputation(self, tally: Tally) -> list[int]:
        tally.reputations = reputations = tally.recall("custom reputation")
        for device, value in _fixed(self._ask(tally, tally.sealed, NUMBER)).items():
            reputations[device] = value
        return reputations

    def ranking(self, tally: Tally) -> ByDevice:
        return self._claims(tally, tally.sealed)

    def selection(self, tally: Tally) -> dict[int, Refusal]:
        refusal = Refusal(Reason.OWN_SELECTION)
        verdicts = self._ask(tally, tally.sealed, VERDICT)
        return {device: refusal for device, selected in verdicts.items() if not selected}

    def weighting(self, tally: Tally) -> ByDevice:
        return self._claims(tally, tally.selected)

    def clipping(self, tally: Tally) -> ByDevice:
        return _fixed(self._ask(tally, tally.selected, CLAIM))

    def allocation(self, tally: Tally) -> ByDevice:
        return self._claims(tally, tally.invited)

    def combination(self, changes: Floats, weights: Floats, rules: Rules) -> Floats:
        row = self.own.function(changes, weights)
        if not (isinstance(row, np.ndarray) and row.shape == changes.shape[1:]):
            raise RunError(f"the {self.title} must return an array with a number for each column")
        if row.dtype.kind not in "fiu" or not np.isfinite(row).all():
            raise RunError(f"the {self.title} returned values that are no finite numbers")
        return row

    def _claims(self, tally: Tally, devices: Sequence[int]) -> ByDevice:
        """Only their ratios count, so claims of any size keep their precision."""
        claims = self._ask(tally, devices, CLAIM)
        largest = max(claims.values(), default=0) or 1
        return _fixed({device: claim / largest for device, claim in claims.items()})

    def _ask(self, tally: Tally, devices: Sequence[int], expected: Expected) -> dict[int, float]:
        if not devices:
            return {}
        views = tuple(self._view(tally, device) for device in devices)
        answer = self.own.function(Round(tally.round, views, Random(tally.lot(self.title))))
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()
        if not isinstance(answer, Iterable) or isinstance(answer, Mapping | Set | str):
            raise RunError(
                f"the {self.title} must return a list with {expected.words} for each device, "
                f"not {reprlib.repr(answer)}"
            )
        values = list(answer)
        if len(values) != len(views):
            raise RunError(
                f"the {self.title} returned {len(values)} values for {len(views)} devices"
            )
        for view, value in zip(views, values, strict=True):
            self._check(value, expected, f"for {view.name}")
            for key, kept in view.memory.items():
                self._check(kept, NUMBER, f"as memory[{key!r}] of {view.name}")
                self._remember(tally, f"{MEMORY_PREFIX}{key}")[view.index] = to_fixed(float(kept))
        return dict(zip(devices, map(float, values), strict=True))

    def _remember(self, tally: Tally, name: str) -> list[int]:
        """Memory is part of each settle block, which must fit in a message."""
        if name not in tally.memory:
            own = sum(known.startswith(MEMORY_PREFIX) for known in tally.memory)
            if own >= MOST_OWN_VECTORS or len(name.encode()) > LONGEST_MEMORY_NAME:
                raise RunError(
                    f"the {self.title} keeps too much: memory takes {MOST_OWN_VECTORS} names "
                    f"of up to {LONGEST_MEMORY_NAME - len(MEMORY_PREFIX)} bytes"
                )
        return tally.recall(name)

    def _check(self, value: Any, expected: Expected, place: str) -> None:
        if not expected.holds(value):
            raise RunError(
                f"the {self.title} gave {reprlib.repr(value)} {place}; it must be {expected.words}"
            )

    def _view(self, tally: Tally, device: int) -> Device:
        member, sealed = tally.members[device], device in tally.reported_losses
        kept = {
            key.removeprefix(MEMORY_PREFIX): vector[device] / ONE
            for key, vector in sorted(tally.memory.items())
            if key.startswith(MEMORY_PREFIX)
        }
        return Device(
            index=device,
            name=member.name,
            samples=member.samples,
            grade=member.grade / ONE,
            age=tally.ages[device],
            compute_share=tally.compute_shares[device] / ONE,
            sealed=sealed,
            reported_loss=tally.reported_losses.get(device, 0) / ONE,
            figures={key: tally.figures[key][device] / ONE for key in self.own.figures if sealed},
            value=tally.values.get(device, 0) / ONE,
            reputation=tally.reputations[device] / ONE if tally.reputations else 0.0,
            score=tally.scores.get(device, 0) / ONE,
            weight=tally.weights.get(device, 0) / ONE,
            memory=defaultdict(float, kept),
        )


def _fixed(values: Mapping[int, float]) -> ByDevice:
    return {device: to_fixed(value) for device, value in values.items()}

"""Attested figures against those that the auditor measures. The measuring itself is handed in."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from fedquorum.audit.findings import Deviation, FarOff
from fedquorum.chain.spec import ChainSpec
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.settlement import medians
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.work import Sealed
from fedquorum.scoring.fixed import ONE, lower_median

Measure = Callable[[Sealed, Iterable[int]], dict[int, Figures]]
"""What each of these validators should have attested for a round."""
MakeMeasure = Callable[[Genesis, Strategy, bytes | None], Measure]
"""Its last argument is the blob of frozen tensors."""

# Processors round differently, and that can tip a few predictions of an accuracy.
RELATIVE_TOLERANCE = 0.05
LEAST_TOLERANCE = 0.005 * ONE
# Of two alike updates the later one is the copy, and nothing records the order of arrival.
BY_ARRIVAL = "copy"


class Remeasuring:
    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._far_off: dict[str | None, FarOff] = {}
        self.rounds = 0

    @property
    def far_off(self) -> tuple[FarOff, ...]:
        return tuple(self._far_off.values())

    def check(self, spec: ChainSpec, sealed: Sealed, attested: Mapping[int, Figures]) -> None:
        # Nothing records the order of arrival, but a validator got the originals before its copies.
        orders: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for validator, figures in attested.items():
            copied = dict(zip(sealed.updates, figures.get(BY_ARRIVAL, ()), strict=False))
            orders[tuple(sorted(copied, key=copied.__getitem__) or sealed.updates)].append(
                validator
            )
        measured: dict[int, Figures] = {}
        for arrival, validators in orders.items():
            measured |= self._measure(dataclasses.replace(sealed, arrival=arrival), validators)
        for validator, figures in attested.items():
            self._compare(spec.name(validator), sealed, figures, measured[validator])
        self._compare(None, sealed, medians([*attested.values()]), medians([*measured.values()]))
        self.rounds += 1

    def _compare(
        self, validator: str | None, sealed: Sealed, attested: Figures, measured: Figures
    ) -> None:
        devices = list(sealed.updates)
        for figure, values in measured.items():
            if figure == BY_ARRIVAL:
                continue
            for place in _far_places(attested[figure], values):
                deviation = Deviation(
                    sealed.state.round,
                    sealed.members[devices[place]].name,
                    figure,
                    attested[figure][place] / ONE,
                    values[place] / ONE,
                )
                known = self._far_off.get(validator, FarOff(validator, 0, deviation))
                self._far_off[validator] = replace(known, count=known.count + 1)


def _far_places(attested: Sequence[int], measured: Sequence[int]) -> list[int]:
    """A value near zero is judged by the size of its neighbours."""
    typical = lower_median(map(abs, measured)) if measured else 0
    return [
        place
        for place, (claimed, value) in enumerate(zip(attested, measured, strict=True))
        if abs(claimed - value)
        > max(LEAST_TOLERANCE, RELATIVE_TOLERANCE * max(abs(value), typical))
    ]

"""How much privacy each device has spent, by what the headers of its sealed updates declare."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import UpdateHeader
from fedquorum.scoring.fixed import ONE


class Accounts:
    def __init__(self, genesis: Genesis) -> None:
        self._delta = genesis.privacy.delta if genesis.privacy else 0.0
        self._steps: defaultdict[int, Counter[tuple[float, float]]] = defaultdict(Counter)
        self._last_gain: dict[int, int] = {}
        self.epsilons: dict[int, float] = {}
        self.by_round: list[dict[int, float]] = []

    def add(self, headers: Mapping[int, UpdateHeader]) -> None:
        """A count that does not rise is untrue, so such an update costs what the one before did."""
        from fedquorum.scoring.accounting import epsilon_of

        for device, header in headers.items():
            if spending := header.spending:
                steps = self._steps[device]
                gain = spending.steps - steps.total()
                self._last_gain[device] = gain if gain > 0 else self._last_gain.get(device, 1)
                steps[spending.rate / ONE, spending.noise / ONE] += self._last_gain[device]
                history = ((*setting, count) for setting, count in steps.items())
                self.epsilons[device] = round(epsilon_of(history, self._delta), 6)
        self.by_round.append(self.epsilons.copy())

"""The runs that a comparison consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from fedquorum.config.loading import override, to_table
from fedquorum.config.rules import Parts, Rules
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.strategy import PRESETS, resolve
from fedquorum.sim.scenarios import staged, without_attackers

MOST_CELLS = 100_000
NO_RULES_OR_ATTACKS: dict[str, Any] = {"parts": Parts(), "rules": Rules(), "attacks": ()}
HONEST = "-honest"
"""After a strategy's name, it makes a yardstick: that strategy with the attackers removed."""
HONEST_FEDAVG = "fedavg" + HONEST
ALONE, POOLED = "alone", "pooled"
"""Without federation: each site trains by itself, or all data is in one place."""


@dataclass(frozen=True)
class Cell:
    strategy: str
    scenario: str
    config: Config
    evaluate_every: int

    @cached_property
    def key(self) -> str:
        """Names what the result depends on, so a changed setting or file finds no old one."""
        config, data = self.config, self.config.data
        sources = (config.task, data.path, data.test_path, *data.paths)
        sources += tuple(attack.file for attack in config.attacks)
        facts = (
            version("fedquorum"),
            to_table(config),
            resolve(config),
            [_last_change(Path(source)) for source in sources if source],
            self.evaluate_every,
            self.strategy if self.strategy in (ALONE, POOLED) else None,
        )
        return hash_of(msgspec.json.encode(facts, order="sorted"))[:24]


def grid(
    config: Config,
    strategies: Sequence[str],
    scenarios: Sequence[str],
    seeds: Sequence[int],
    evaluate_every: int = 1,
) -> list[Cell]:
    """Every combination, with those that read the same shards side by side."""
    if len(set(seeds)) * len(set(scenarios)) * len(set(strategies)) > MOST_CELLS:
        raise InputError(f"the comparison has more than the limit of {MOST_CELLS:,} runs")
    cells = []
    for seed in dict.fromkeys(seeds):
        for scenario in dict.fromkeys(scenarios):
            setting = staged(override(config, {"seed": seed}), scenario)
            for strategy in dict.fromkeys(strategies):
                if strategy.removesuffix(HONEST) in PRESETS and strategy not in PRESETS:
                    played = without_attackers(setting, strategy.removesuffix(HONEST))
                elif strategy in (ALONE, POOLED):
                    played = replace(setting, strategy="fedavg", **NO_RULES_OR_ATTACKS)
                else:
                    played = override(setting, {"strategy": strategy})
                # An unknown strategy is refused before anything is played.
                resolve(played)
                cells.append(Cell(strategy, scenario, played, evaluate_every))
    return cells


def _last_change(source: Path) -> int:
    files = [source, *source.rglob("*")]
    return max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)

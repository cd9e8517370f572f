"""Builders for a genesis and its rounds, without keys, data or PyTorch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedquorum.config.loading import build_config
from fedquorum.protocol.aggregation import Weighted, aggregate
from fedquorum.protocol.genesis import Genesis, Member
from fedquorum.protocol.new_genesis import make_genesis
from fedquorum.protocol.reasons import in_words
from fedquorum.protocol.records import RoundState, UpdateHeader
from fedquorum.protocol.settlement import check_figures, settle
from fedquorum.protocol.strategy import Strategy, load_strategy
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Layout, Tensor, Weights
from fedquorum.scoring.fixed import ONE, to_fixed

HASH = "0" * 64
LAYOUT = Layout((Tensor(("weight",), (2,), "float32", "parameters"),))


@dataclass
class Table:
    """A run whose rounds are played by giving their figures."""

    genesis: Genesis
    strategy: Strategy
    state: RoundState

    def play(self, sealed=None, reported=None, **figures):
        """Settle a round. Figures are floats, and zero where they are not given."""
        sealed = self.state.invited if sealed is None else sealed
        zeros = [0] * len(sealed)
        headers = {
            device: UpdateHeader(self.state.round, HASH, HASH, 1, to_fixed(loss))
            for device, loss in zip(sealed, reported or zeros, strict=True)
        }
        figures = dict.fromkeys(self.strategy.figures, zeros) | figures
        attested = {name: tuple(map(to_fixed, values)) for name, values in figures.items()}
        check_figures(self.strategy, attested, len(sealed))
        settlement = settle(self.genesis, self.strategy, self.state, headers, attested)
        self.state = settlement.following
        return settlement.outcomes


def table(strategy, samples=(100, 100, 100, 100), grades=None, layout=LAYOUT, **settings):
    """Settings are those of a config, as in `rules={"seats": 1}`."""
    config = build_config({"strategy": strategy, "nodes": len(samples), **settings})
    members = [
        Member(index, f"node-{index}", f"0x{index:040x}", count, to_fixed(grade))
        for index, (count, grade) in enumerate(
            zip(samples, grades or [1] * len(samples), strict=True)
        )
    ]
    genesis = make_genesis(
        config, members=members, layout=layout, model=HASH, frozen=None, contracts=HASH, created=0
    )
    parts_file = Path(config.parts.file) if config.parts.file else None
    return Table(genesis, load_strategy(genesis, parts_file), genesis.start)


def aggregated(run, base, outcomes, updates, moments=()):
    weighted = [
        Weighted(Update(base, update, run.genesis.constants), outcome.weight, outcome.scale)
        for outcome, update in zip(outcomes, updates, strict=True)
    ]
    return aggregate(run.genesis, run.strategy, base, weighted, moments)


def fractions(values):
    return [value / ONE for value in values]


def words(run, outcomes):
    return in_words([outcome.reason for outcome in outcomes], run.genesis.parts)


def column(outcomes, name):
    return fractions(getattr(outcome, name) for outcome in outcomes)


def weights_of(parameters, statistics=(), counters=(), dtype=np.float32):
    return Weights(
        np.array(parameters, dtype), np.array(statistics, dtype), np.array(counters, np.int64)
    )

"""Measure a recorded round's updates again, on the auditor's own data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedquorum.audit.verify_figures import Measure
from fedquorum.config.loading import override
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.learning.learner import TorchLearner
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import layout_of
from fedquorum.learning.task import load_task
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.work import Sealed


def measure_with(
    config: Config, genesis: Genesis, strategy: Strategy, frozen: bytes | None
) -> Measure:
    """The config gives the data and the model. What the genesis fixes comes from the genesis."""
    # These decide which samples are held out, and a run's flags may have set them.
    fixed = {
        "nodes": len(genesis.members),
        "seed": genesis.seed,
        "network.validators": genesis.validators,
    }
    config = override(config, fixed)
    task = load_task(config)
    if layout_of(task.build_model()) != genesis.layout:
        raise InputError(
            "the config to re-measure with builds another model than the run's; "
            "give it the run's task, data and model settings"
        )
    lender = TorchLearner(config, task, genesis, strategy, 0, frozen)

    def measure(sealed: Sealed, attested: Mapping[int, Figures]) -> dict[int, Figures]:
        done: dict[tuple[Samples, Sequence[int]], Figures] = {}
        measured = {}
        for validator, figures in attested.items():
            arrival = _arrival(sealed, figures)
            key = task.validation(validator), arrival
            if key not in done:
                learner = TorchLearner(config, task, genesis, strategy, validator, frozen, lender)
                done[key] = learner.measure(replace(sealed, arrival=arrival))
            measured[validator] = done[key]
        return measured

    return measure


def _arrival(sealed: Sealed, attested: Figures) -> tuple[int, ...]:
    """The order that best excuses the validator: whatever it called a copy came last.

    Nothing records the true order, and of two alike updates the later one is the copy.
    """
    copied = dict(zip(sealed.updates, attested.get("copy", ()), strict=False))
    return tuple(sorted(sealed.updates, key=lambda device: copied.get(device, 0) != 0))

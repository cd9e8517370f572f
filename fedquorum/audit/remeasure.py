"""Measure a recorded round's updates again, on the auditor's own data."""

from collections.abc import Iterable

from fedquorum.audit.verify_figures import Measure
from fedquorum.config.data import BUILT_IN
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
    if genesis.hosts and (config.task or config.data.name not in BUILT_IN):
        raise InputError(
            "across hosts, each validator measures on data that only it holds; "
            "only a run on a built-in data set and model can be measured again"
        )
    # These decide which samples are held out, and a run's flags may have set them.
    fixed = {
        "nodes": len(genesis.members),
        "seed": genesis.seed,
        "network.validators": len(genesis.validators),
    }
    config = override(config, fixed)
    task = load_task(config)
    if layout_of(task.build_model()) != genesis.layout:
        raise InputError(
            "the config to re-measure with builds another model than the run's; "
            "give it the run's task, data and model settings"
        )
    lender = TorchLearner(config, task, genesis, strategy, 0, frozen)

    def measure(sealed: Sealed, validators: Iterable[int]) -> dict[int, Figures]:
        done: dict[Samples, Figures] = {}
        measured = {}
        for validator in validators:
            if (samples := task.validation(validator)) not in done:
                learner = TorchLearner(config, task, genesis, strategy, validator, frozen, lender)
                done[samples] = learner.measure(sealed)
            measured[validator] = done[samples]
        return measured

    return measure

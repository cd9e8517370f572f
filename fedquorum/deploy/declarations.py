"""Make a genesis from what each device declares about its data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedquorum.config.settings import Config
from fedquorum.errors import InputError, RuleError
from fedquorum.learning.learner import check_learning
from fedquorum.learning.runner import pin_threads
from fedquorum.learning.state import frozen_blob, layout_of, read_weights
from fedquorum.learning.summary import summarise
from fedquorum.learning.task import Task
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis, Member
from fedquorum.protocol.new_genesis import make_genesis
from fedquorum.protocol.strategy import Strategy, assemble, resolve
from fedquorum.protocol.weights import check_update
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.heterogeneity import Summary, grades


@dataclass(frozen=True)
class Declaration:
    """All that a device tells the others about its data."""

    name: str
    address: str
    samples: int
    summary: Summary | None
    """Only for a strategy that grades."""


def parts_file(config: Config) -> Path | None:
    return Path(config.parts.file) if config.parts.file else None


def strategy_of(config: Config) -> Strategy:
    return assemble(*resolve(config), parts_file(config))


def declare(
    config: Config, task: Task, strategy: Strategy, device: int, address: str
) -> Declaration:
    """It reads no shard but the device's own."""
    pin_threads()
    shard = task.shard(device)
    summary = summarise(shard, task.classes, config.seed) if strategy.needs_grades else None
    return Declaration(config.node_name(device), address, len(shard), summary)


def declared_genesis(
    config: Config, task: Task, declarations: Sequence[Declaration], contracts: Hash
) -> tuple[Genesis, dict[Hash, bytes]]:
    """The genesis, and the blobs that it names. Of the task, only the model is used."""
    pin_threads()
    strategy = strategy_of(config)
    check_learning(config, task, strategy)
    model = task.build_model()
    layout = layout_of(model)
    if not layout.length("parameters"):
        raise InputError("the model has no parameter to train")
    weights, frozen = read_weights(model, layout), frozen_blob(model, layout)
    try:
        check_update(weights, layout)
    except RuleError as error:
        raise InputError(f"the initial model cannot be used: {error}") from None
    initial = weights.to_blob()
    founding = [declarations[device] for device in config.founders]
    graded = _grades(founding) if strategy.needs_grades else [ONE] * len(founding)
    founders = dict(zip(config.founders, graded, strict=True))
    genesis = make_genesis(
        config,
        members=[
            Member(d, each.name, each.address, each.samples, founders.get(d, 0), int(d in founders))
            for d, each in enumerate(declarations)
        ],
        layout=layout,
        model=hash_of(initial),
        frozen=hash_of(frozen) if frozen else None,
        contracts=contracts,
        created=int(time.time()),
    )
    blobs = {genesis.start.model: initial}
    if genesis.frozen and frozen:
        blobs[genesis.frozen] = frozen
    return genesis, blobs


def local_genesis(
    config: Config, task: Task, addresses: Sequence[str], contracts: Hash
) -> tuple[Genesis, dict[Hash, bytes]]:
    """The genesis of a run whose devices are all on this machine."""
    strategy = strategy_of(config)
    declarations = [
        declare(config, task, strategy, device, address) for device, address in enumerate(addresses)
    ]
    return declared_genesis(config, task, declarations, contracts)


def _grades(declarations: Sequence[Declaration]) -> list[int]:
    summaries = []
    for declared in declarations:
        if declared.summary is None:
            raise InputError(f"the strategy grades data, but {declared.name} declared no summary")
        summaries.append(declared.summary)
    return grades(summaries)

"""A party's first step: its keys, and its card from its own data."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from fedquorum.config.data import BUILT_IN, Data
from fedquorum.config.privacy import LEAST_RECORDS
from fedquorum.config.settings import Config, Name
from fedquorum.deploy.agreement import check_for_hosts, setting_of
from fedquorum.deploy.cards import Card, CardMoments, CardSummary, check_broker, write_card
from fedquorum.deploy.declarations import declare, strategy_of
from fedquorum.deploy.genesis_folder import GenesisFolder
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.membership import task_of
from fedquorum.deploy.pooling import pooled
from fedquorum.errors import InputError
from fedquorum.learning.data.arrays import read_archives
from fedquorum.learning.data.labels import encode_labels
from fedquorum.learning.data.scaling import measure_moments
from fedquorum.learning.data.source import NOTES
from fedquorum.learning.data.table import read_tables
from fedquorum.learning.description import Description, Targets, read_description
from fedquorum.learning.learner import check_learning
from fedquorum.learning.partition import Rows
from fedquorum.learning.samples import Samples
from fedquorum.learning.task import load_task
from fedquorum.protocol.amendments import member_named


def make_card(
    config: Config, name: str, broker: str | None, keys: Path, path: Path, like: Sequence[Card]
) -> Card:
    """With cards to be `like`, the data is encoded as they would have it together."""
    check_for_hosts(config)
    index = _place_of(config, name, broker)
    strategy = strategy_of(config)
    task = load_task(config, msgspec.to_builtins(pooled(like)) if like else None, index)
    if config.privacy.epsilon:
        check_learning(config, task, strategy)
    folder = KeyFolder.create(keys)
    declared = declare(config, task, strategy, index, folder.key.address)
    encoding, summary = read_description(task.description), declared.summary
    # An earlier card's description and moments stay, so that the pooled description does not move.
    earlier = next((card for card in like if card.name == name), None)
    described = task.validations if config.privacy.epsilon else [task.shard(index)]
    rows = np.concatenate([each.rows.numpy() for each in described])
    card = Card(
        name=name,
        address=declared.address,
        broker=broker,
        certificate=folder.certificate,
        setting=setting_of(config),
        samples=declared.samples,
        description=earlier.description
        if earlier
        else _with_common_classes(config, encoding, described),
        summary=CardSummary.of(summary, encoding) if summary else None,
        moments=earlier.moments
        if earlier
        else _moments(config.data, index, rows, encoding.targets),
    )
    write_card(path, card, folder.key)
    return card


def make_later_card(
    agreed: GenesisFolder, config: Config, name: str, broker: str | None, keys: Path, path: Path
) -> Card:
    """For a network that runs already: a newcomer's, or that of a member with a new key."""
    check_broker(broker)
    try:
        msgspec.convert(name, Name)
    except msgspec.ValidationError:
        raise InputError("a name has 1 to 64 characters, and no control character") from None
    known = member_named(agreed.spec.genesis, name)
    index = known.id if known else config.nodes
    try:
        task = task_of(agreed, config, index)
    except InputError as error:
        raise InputError(f"the data of {name} does not fit the run: {error}") from None
    check_learning(config, task, strategy_of(config))
    folder = KeyFolder.create(keys)
    card = Card(
        name=name,
        address=folder.key.address,
        broker=broker,
        certificate=folder.certificate,
        setting=agreed.spec.hash,
        samples=len(task.shard(index)),
        description=agreed.description,
        summary=None,
    )
    write_card(path, card, folder.key)
    return card


def _with_common_classes(
    config: Config, own: Description, described: Sequence[Samples]
) -> Description:
    """A label that the config does not list is a fact about the party's records."""
    data, classes = config.data, own.targets.classes
    if data.name in BUILT_IN or data.positive or data.classes or not classes:
        return own
    labels = np.concatenate([each.targets.numpy() for each in described])
    counts = np.bincount(labels, minlength=len(classes))
    common = tuple(
        name for name, count in zip(classes, counts, strict=True) if count >= LEAST_RECORDS
    )
    if not common:
        raise InputError(f"no label has {LEAST_RECORDS} records, so list them all in data.classes")
    if rare := [name for name in classes if name not in common]:
        NOTES.warning(
            f"The card leaves out the rare labels {', '.join(rare)}. Unless another party's has "
            "them, the node will refuse this data: then list all labels in data.classes."
        )
    return replace(own, targets=replace(own.targets, classes=common))


def _moments(data: Data, device: int, rows: Rows, targets: Targets) -> CardMoments | None:
    if data.name not in ("csv", "npz"):
        return None
    source = (
        read_tables(data, device, notes=False)
        if data.name == "csv"
        else read_archives(data, device)
    )
    assert source.moments
    return CardMoments(
        dict(source.moments(rows)),
        measure_moments(encode_labels(source.labels, targets), rows) if targets.scaling else None,
    )


def _place_of(config: Config, name: str, broker: str | None) -> int:
    names = config.node_names
    if name not in names:
        raise InputError(
            f"{name} is not among the config's names: {', '.join(names)}. "
            "To join a network that runs already, add --genesis DIR"
        )
    index = names.index(name)
    if index < config.validators and broker is None:
        raise InputError(f"{name} validates, so give its broker's address: --broker HOST:PORT")
    if index >= config.validators and broker is not None:
        raise InputError(f"{name} has no broker: only the first {config.validators} names validate")
    check_broker(broker)
    return index

"""A party's first step: its keys, and its card from its own data."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from fedquorum.config.data import Data
from fedquorum.config.network import split_address
from fedquorum.config.settings import Config
from fedquorum.deploy.agreement import check_for_hosts, setting_of
from fedquorum.deploy.cards import Card, CardMoments, CardSummary, write_card
from fedquorum.deploy.declarations import declare, strategy_of
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.pooling import pooled
from fedquorum.errors import InputError
from fedquorum.learning.data.arrays import read_archives
from fedquorum.learning.data.labels import encode_labels
from fedquorum.learning.data.scaling import measure_moments
from fedquorum.learning.data.table import read_tables
from fedquorum.learning.description import Targets, read_description
from fedquorum.learning.partition import Rows
from fedquorum.learning.task import load_task


def make_card(
    config: Config, name: str, broker: str | None, keys: Path, path: Path, like: Sequence[Card]
) -> Card:
    """With cards to be `like`, the data is encoded as they would have it together."""
    check_for_hosts(config)
    index = _place_of(config, name, broker)
    strategy = strategy_of(config)
    task = load_task(config, msgspec.to_builtins(pooled(like)) if like else None, index)
    folder = KeyFolder.create(keys)
    declared = declare(config, task, strategy, index, folder.key.address)
    encoding, summary = read_description(task.description), declared.summary
    # An earlier card's description and moments stay, so that the pooled description does not move.
    earlier = next((card for card in like if card.name == name), None)
    rows = task.shard(index).rows.numpy()
    card = Card(
        name=name,
        address=declared.address,
        broker=broker,
        certificate=folder.certificate,
        setting=setting_of(config),
        samples=declared.samples,
        description=earlier.description if earlier else encoding,
        summary=CardSummary.of(summary, encoding) if summary else None,
        moments=earlier.moments
        if earlier
        else _moments(config.data, index, rows, encoding.targets),
    )
    write_card(path, card, folder.key)
    return card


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
        raise InputError(f"{name} is not among the config's names: {', '.join(names)}")
    index = names.index(name)
    if index < config.validators and broker is None:
        raise InputError(f"{name} validates, so give its broker's address: --broker HOST:PORT")
    if index >= config.validators and broker is not None:
        raise InputError(f"{name} has no broker: only the first {config.validators} names validate")
    try:
        if broker is not None and split_address(broker)[0] in ("0.0.0.0", "::"):
            raise ValueError(f"others cannot connect to {broker}; give the address that they use")
    except ValueError as error:
        raise InputError(f"--broker: {error}") from None
    return index

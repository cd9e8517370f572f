"""A party's first step: its keys, and its card from its own data."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from fedquorum.config.network import split_address
from fedquorum.config.settings import Config
from fedquorum.deploy.agreement import check_for_hosts, setting_of
from fedquorum.deploy.cards import Card, CardSummary, write_card
from fedquorum.deploy.declarations import declare, strategy_of
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.pooling import pooled
from fedquorum.errors import InputError
from fedquorum.learning.description import read_description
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
    card = Card(
        name=name,
        address=declared.address,
        broker=broker,
        certificate=folder.certificate,
        setting=setting_of(config),
        samples=declared.samples,
        # An earlier card's stays, so that the pooled description does not move.
        description=next((card.description for card in like if card.name == name), encoding),
        summary=CardSummary.of(summary, encoding) if summary else None,
    )
    write_card(path, card, folder.key)
    return card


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

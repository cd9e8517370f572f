"""Joining the cards into a genesis. Anyone can: it takes no key and no sample."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from fedquorum.chain.spec import ChainSpec
from fedquorum.config.settings import Config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.deploy.agreement import check_for_hosts, setting_of
from fedquorum.deploy.cards import Card
from fedquorum.deploy.declarations import Declaration, declared_genesis, strategy_of
from fedquorum.deploy.documents import digest_of
from fedquorum.deploy.genesis_folder import write_genesis
from fedquorum.deploy.pooling import pooled
from fedquorum.errors import InputError
from fedquorum.learning.description import Description
from fedquorum.learning.summary import DIMENSIONS
from fedquorum.learning.task import task_without_data
from fedquorum.protocol.genesis import Hosts


def join(config: Config, cards: Sequence[Card], path: Path) -> ChainSpec:
    check_for_hosts(config)
    # Where a party computes is its own choice, and this machine need not have a GPU.
    config = structs.replace(config, training=structs.replace(config.training, device="cpu"))
    members = _in_member_order(config, cards)
    description = pooled(cards)
    if strategy_of(config).needs_grades:
        _check_summaries(members, description)
    declarations = [
        Declaration(
            card.name,
            card.address,
            card.samples,
            card.summary.as_arrays() if card.summary else None,
        )
        for card in members
    ]
    genesis, blobs = declared_genesis(
        config, task_without_data(config, description), declarations, CODE_HASH
    )
    hosts = Hosts(
        tuple(card.broker for card in members if card.broker),
        tuple(card.certificate for card in members),
        digest_of(description),
        config.model,
        config.network,
    )
    return write_genesis(path, structs.replace(genesis, hosts=hosts), description, blobs.values())


def _in_member_order(config: Config, cards: Sequence[Card]) -> list[Card]:
    by_name, names = {card.name: card for card in cards}, config.node_names
    if strangers := sorted(by_name.keys() - names):
        raise InputError(f"there is a card for {strangers[0]}, who is not among the config's names")
    if missing := [name for name in names if name not in by_name]:
        raise InputError(f"there is no card for {', '.join(missing)}")
    owners: dict[str, str] = {}
    for index, name in enumerate(names):
        card = by_name[name]
        if card.setting != setting_of(config):
            raise InputError(f"{name} made its card with other names or another seed than these")
        if bool(card.broker) != (index < config.validators):
            raise InputError(
                f"the first {config.validators} names validate, "
                f"but the card of {name} has {'a' if card.broker else 'no'} broker"
            )
        for what, value in (("key", card.address), ("broker", card.broker)):
            if value and owners.setdefault(value, name) != name:
                raise InputError(f"{owners[value]} and {name} have the same {what}, {value}")
    return [by_name[name] for name in names]


def _check_summaries(cards: Sequence[Card], description: Description) -> None:
    digest = digest_of(description)
    stale = [card.name for card in cards if not card.summary or card.summary.description != digest]
    if stale:
        raise InputError(
            "the strategy grades data, which all must summarise in one encoding: hand all cards to "
            f"{', '.join(stale)}, to run keygen again with --like FOLDER_OF_CARDS"
        )
    for card in cards:
        summary = card.summary
        if summary and [len(row) for row in summary.means] != [DIMENSIONS] * len(summary.shares):
            raise InputError(f"the summary on the card of {card.name} has the wrong shape")

"""A card: all that a party tells the others, signed with its key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fedquorum.chain.keys import Key, signer_of
from fedquorum.config.network import split_address
from fedquorum.config.settings import Name
from fedquorum.deploy.documents import digest_of, read_document
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.learning.description import Description, Moments
from fedquorum.net.tls import certificate_in
from fedquorum.node.folder import as_json
from fedquorum.protocol.encoding import Address, Hash, Natural
from fedquorum.scoring.heterogeneity import Summary

Mean = Annotated[float, Meta(ge=-1e30, le=1e30)]


class CardSummary(Struct, frozen=True, forbid_unknown_fields=True):
    description: Hash
    """Of the description that encoded the samples. Only summaries under the same one compare."""
    shares: tuple[Annotated[float, Meta(ge=0, le=1)], ...]
    means: tuple[tuple[Mean, ...], ...]

    @classmethod
    def of(cls, summary: Summary, description: Description) -> CardSummary:
        means = tuple(map(tuple, summary.means.tolist()))
        return cls(digest_of(description), tuple(summary.shares.tolist()), means)

    def as_arrays(self) -> Summary:
        return Summary(np.array(self.shares), np.array(self.means))


class CardMoments(Struct, frozen=True, forbid_unknown_fields=True):
    """Of the party's own training samples, whichever description encoded them."""

    inputs: dict[str, Moments]
    """By column, or under an empty name for an array's channels."""
    targets: Moments | None


class Card(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The signature covers a re-encoding, so a new field needs a default, which is left out."""

    name: Name
    address: Address
    broker: str | None
    certificate: str
    setting: Hash
    """Of the members' names and the seed, on which a shard and its summary depend.

    Once the network runs, it is the genesis's hash.
    """
    samples: Natural
    description: Description
    summary: CardSummary | None
    moments: CardMoments | None = None
    """For tables and arrays, in which values may be missing."""

    def __post_init__(self) -> None:
        if self.broker is not None:
            split_address(self.broker)
        if certificate_in(self.certificate.encode(), self.address) != self.certificate:
            raise ValueError("there is more than a certificate in its certificate")

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(digest_of({"fedquorum card": self}))


class _SignedCard(Struct, frozen=True, forbid_unknown_fields=True):
    card: Card
    signature: Annotated[str, Meta(pattern=r"\A[0-9a-f]{130}\Z")]


def check_broker(broker: str | None) -> None:
    try:
        if broker is not None and split_address(broker)[0] in ("0.0.0.0", "::"):
            raise ValueError(f"others cannot connect to {broker}; give the address that they use")
    except ValueError as error:
        raise InputError(f"--broker: {error}") from None


def write_card(path: Path, card: Card, key: Key) -> None:
    if path.exists() and read_card(path).address != key.address:
        raise InputError(f"{path} is the card of another key; remove it, or choose another --card")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, as_json(_SignedCard(card, key.sign(card.digest).hex())))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def read_card(path: Path) -> Card:
    signed = read_document(path, _SignedCard)
    if signer_of(signed.card.digest, bytes.fromhex(signed.signature)) != signed.card.address:
        raise InputError(f"{path} was changed after it was signed")
    return signed.card


def read_cards(folder: Path) -> Sequence[Card]:
    """The cards in a folder, by name."""
    found: dict[str, tuple[Path, Card]] = {}
    # Hidden files are what macOS leaves beside each one on a stick or in an archive.
    for path in sorted(folder.glob("[!.]*.card")):
        card = read_card(path)
        earlier, other = found.setdefault(card.name, (path, card))
        if other != card:
            raise InputError(f"{earlier} and {path} are both for {card.name}; remove one")
    if not found:
        raise InputError(f"there is no *.card file in {folder}")
    return [found[name][1] for name in sorted(found)]

"""A run's identity, and for one epoch its members, limits and valid signatures.

An epoch lasts from one change of the members to the next. Each follows from the one before and a
block that its validators have certified, so the genesis is all that anybody has to trust.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import msgspec

from fedquorum.chain.blocks import Block, Certified, round_of
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.keys import Key, signer_of
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Change, amended, in_words
from fedquorum.protocol.chain_state import ChainState
from fedquorum.protocol.encoding import PROTOCOL, hash_of
from fedquorum.protocol.format1 import genesis as format1
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.limits import Limits
from fedquorum.protocol.messages import Kind, Signed, signing_digest
from fedquorum.protocol.updates import blob_sizes


def genesis_document(genesis: Genesis) -> bytes:
    return msgspec.json.format(msgspec.json.encode(genesis)) + b"\n"


class ChainSpec:
    def __init__(self, documents: Sequence[bytes]) -> None:
        """Read the genesis, as JSON. In format 1, one more follows for each extension."""
        self.documents = tuple(documents)
        try:
            tables = [msgspec.json.decode(text, type=dict[str, Any]) for text in documents]
            # The document is hashed, not the struct, which may gain defaults in a later release.
            self.hashes = [hash_of(msgspec.json.encode(each, order="sorted")) for each in tables]
            genesis, self.eras = _read(tables, self.hashes)
            genesis.check_first()
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise RuleError(f"malformed genesis: {error}") from None
        self.hash = self.hashes[0]
        """The run's identity."""
        self.sizes = blob_sizes(genesis)
        self.earlier: Self | None = None
        self.amendments: tuple[int, ...] = ()
        """The heights of the seals that have led to this epoch."""
        self.changes: dict[int, Change] = {}
        """Those of the last of them, by member."""
        self.take_members(genesis)

    def take_members(self, genesis: Genesis) -> None:
        self.genesis = genesis
        """With this epoch's members, and all that have left."""
        self.validators = ValidatorSet(genesis.validators)
        self.ids = {genesis.members[member].address: member for member in genesis.present}
        self.limits = Limits(genesis)
        self.largest_message = self.limits.message

    @property
    def first_height(self) -> int:
        return self.amendments[-1] + 2 if self.amendments else 1

    @property
    def changes_in_words(self) -> list[str]:
        before = (self.earlier or self).genesis
        return [in_words(before, change) for change in self.changes.values()]

    def epochs(self) -> Iterator[Self]:
        """This one, and then back to the first."""
        epoch: Self | None = self
        while epoch:
            yield epoch
            epoch = epoch.earlier

    def at(self, height: int) -> Self:
        """The epoch of a block, if that is not a later one."""
        epoch = self
        while epoch.earlier and height < epoch.first_height:
            epoch = epoch.earlier
        return epoch

    def last_with(self, address: str) -> Self | None:
        """The latest epoch in which the key is a member's."""
        return next((epoch for epoch in self.epochs() if address in epoch.ids), None)

    def amended(self, seal: Block) -> Self | None:
        """The epoch after the seal's round, if it changes the members. It may raise `RuleError`."""
        if not ((amendment := seal.amendment) and amendment.changes):
            return None
        after = copy.copy(self)
        after.take_members(amended(self.genesis, amendment, round_of(seal.height)))
        ids = {member.name: member.id for member in after.genesis.members}
        after.earlier, after.amendments = self, (*self.amendments, seal.height)
        after.changes = {ids[change.name]: change for change in amendment.changes}
        return after

    def through(self, head: Block | None, block_at: Callable[[int], Certified]) -> Self:
        """The epoch of the block after `head`, unless this is a later one; or `RuleError`."""
        epoch = self
        for height in head.chain_state.amendments[len(self.amendments) :] if head else ():
            if head and height < head.height:
                epoch.check_certificate(seal := block_at(height))
                after = epoch.amended(seal.block)
                if not after or after.amendments != seal.block.chain_state.amendments:
                    raise RuleError(f"block {height} is not the next change of the members")
                epoch = after
        return epoch

    def chain_state_after(self, block: Block | None) -> ChainState:
        """None stands for the genesis. Before protocol 2, no block changed the state."""
        if block and block.protocol > 1:
            return block.chain_state
        rounds = self.eras[-1].last_round if self.eras else self.genesis.rounds
        return ChainState(rounds, rounds)

    def leaders(self, parent: Block | None) -> tuple[int, ...]:
        """The leader of each view of the next block; later views go round again."""
        height = parent.height + 1 if parent else 1
        return self.chain_state_after(parent).leaders(self.at(height).validators.rotation(height))

    def name(self, member: int) -> str:
        return self.genesis.members[member].name

    def names(self, members: Iterable[int]) -> str:
        return ", ".join(self.name(member) for member in sorted(members))

    def signing_hash(self, height: int) -> str:
        """The hash of the genesis that signatures at this height cover."""
        for era in self.eras:
            if round_of(height) <= era.last_round:
                return era.hash
        return self.hashes[-1]

    def is_authentic(self, message: Signed) -> bool:
        """Whether it is signed with the key that a member has in this epoch."""
        members = self.genesis.members
        if message.sender >= len(members) or not members[message.sender].is_present:
            return False
        digest = signing_digest(
            self.signing_hash(message.height),
            message.kind,
            message.height,
            message.view,
            message.sender,
            message.body,
        )
        return signer_of(digest, message.signature) == members[message.sender].address

    def check_signers(
        self, messages: Sequence[Signed], kind: Kind, height: int, view: int = 0
    ) -> None:
        """Raise `RuleError` unless these are authentic, alike and one a member, in member order."""
        previous, epoch = -1, self.at(height)
        for message in messages:
            what = f"the {kind.name.lower()} message of member {message.sender}"
            if (message.kind, message.height, message.view) != (kind, height, view):
                raise RuleError(f"{what} belongs to another step, height or view")
            if message.sender <= previous or message.proof:
                raise RuleError(f"{what} is repeated, padded or out of order")
            if not epoch.is_authentic(message):
                raise RuleError(f"{what} has a wrong signature")
            previous = message.sender

    def check_quorum(
        self, messages: Sequence[Signed], kind: Kind, height: int, view: int = 0
    ) -> None:
        """Like `check_signers`, and they must come from a quorum of validators."""
        validators = self.at(height).validators
        if len(messages) < validators.quorum or any(m.sender not in validators for m in messages):
            raise RuleError(f"the {kind.name.lower()} messages are not a quorum of validators")
        self.check_signers(messages, kind, height, view)

    def check_certificate(self, certified: Certified) -> None:
        commits, digest = certified.commits, bytes.fromhex(certified.block.digest)
        view = commits[0].view if commits else 0
        self.check_quorum(commits, Kind.COMMIT, certified.block.height, view)
        if any(commit.body != digest for commit in commits):
            raise RuleError("the commit certificate is for another block")


class Signer:
    """A member's key, bound to its run."""

    def __init__(self, spec: ChainSpec, key: Key) -> None:
        if key.address not in spec.ids:
            raise RuleError(f"the key {key.address} belongs to no member of this genesis")
        self.spec = spec
        self.key = key
        self.index = spec.ids[key.address]

    def sign(
        self, kind: Kind, height: int, body: bytes, view: int = 0, proof: bytes = b""
    ) -> Signed:
        genesis_hash = self.spec.signing_hash(height)
        digest = signing_digest(genesis_hash, kind, height, view, self.index, body)
        return Signed(kind, height, view, self.index, body, self.key.sign(digest), proof)


def _read(
    tables: Sequence[dict[str, Any]], hashes: Sequence[str]
) -> tuple[Genesis, Sequence[format1.Era]]:
    if "protocol" not in tables[0]:
        return format1.read(tables, hashes)
    if tables[0]["protocol"] != PROTOCOL:
        raise RuleError(f"its genesis is not of protocol {PROTOCOL}; upgrade fedquorum")
    if len(tables) > 1:
        raise RuleError("it has more than one genesis")
    return msgspec.convert(tables[0], Genesis), ()

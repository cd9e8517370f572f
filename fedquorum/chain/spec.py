"""A run's genesis with its extensions: who is a member, and which signatures count where."""

from collections.abc import Iterable, Sequence

import msgspec

from fedquorum.chain.blocks import Certified, round_of
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.keys import Key, signer_of
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.genesis import Extension, Genesis
from fedquorum.protocol.messages import Kind, Signed, signing_digest
from fedquorum.protocol.records import RoundState


def genesis_document(genesis: Genesis) -> bytes:
    return msgspec.json.format(msgspec.json.encode(genesis)) + b"\n"


class ChainSpec:
    def __init__(self, documents: Sequence[bytes]) -> None:
        """Read the first genesis and then each extension, as JSON."""
        self.documents = tuple(documents)
        try:
            self.geneses = [msgspec.json.decode(text, type=Genesis) for text in documents]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RuleError(f"malformed genesis: {error}") from None
        # The document is hashed, not the struct, which may gain defaults in a later release.
        self.hashes = [
            hash_of(msgspec.json.encode(msgspec.json.decode(text), order="sorted"))
            for text in documents
        ]
        for era, later in enumerate(self.geneses[1:]):
            block = later.extends.block if later.extends else ""
            earlier = self.geneses[era]
            expected = _extension(earlier, self.hashes[era], block, later.start, later.rounds)
            if later != expected or later.rounds <= earlier.rounds:
                raise RuleError(f"extension {era + 1} does not carry on the genesis before it")
        self.hash = self.hashes[0]
        """The run's identity."""
        self.genesis = self.geneses[-1]
        """The latest genesis: it differs from the first only in its rounds and its start."""
        self.validators = ValidatorSet(range(self.genesis.validators))
        self.largest_message = 1 << 22
        """In bytes. No valid message of this run is longer."""
        self.last_height = 2 * self.genesis.rounds

    def extended(self, last_block: str, state: RoundState, rounds: int) -> "ChainSpec":
        genesis = _extension(self.genesis, self.hashes[-1], last_block, state, rounds)
        return ChainSpec([*self.documents, genesis_document(genesis)])

    def era(self, height: int) -> int:
        """The index of the genesis that governs a height."""
        round_number = round_of(height)
        for index, genesis in enumerate(self.geneses):
            if round_number <= genesis.rounds:
                return index
        return len(self.geneses) - 1

    def name(self, member: int) -> str:
        return self.genesis.members[member].name

    def names(self, members: Iterable[int]) -> str:
        return ", ".join(self.name(member) for member in sorted(members))

    def leader(self, height: int, view: int) -> int:
        return self.validators.rotation(height)[view % len(self.validators)]

    def is_authentic(self, message: Signed) -> bool:
        members = self.genesis.members
        if message.sender >= len(members):
            return False
        digest = signing_digest(
            self.hashes[self.era(message.height)],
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
        previous = -1
        for message in messages:
            what = f"the {kind.name.lower()} message of member {message.sender}"
            if (message.kind, message.height, message.view) != (kind, height, view):
                raise RuleError(f"{what} belongs to another step, height or view")
            if message.sender <= previous or message.proof:
                raise RuleError(f"{what} is repeated, padded or out of order")
            if not self.is_authentic(message):
                raise RuleError(f"{what} has a wrong signature")
            previous = message.sender

    def check_quorum(
        self, messages: Sequence[Signed], kind: Kind, height: int, view: int = 0
    ) -> None:
        """Like `check_signers`, and they must come from a quorum of validators."""
        if len(messages) < self.validators.quorum or any(
            m.sender not in self.validators for m in messages
        ):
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
        addresses = [member.address for member in spec.genesis.members]
        if key.address not in addresses:
            raise RuleError(f"the key {key.address} belongs to no member of this genesis")
        self.spec = spec
        self.key = key
        self.index = addresses.index(key.address)

    def sign(
        self, kind: Kind, height: int, body: bytes, view: int = 0, proof: bytes = b""
    ) -> Signed:
        genesis_hash = self.spec.hashes[self.spec.era(height)]
        digest = signing_digest(genesis_hash, kind, height, view, self.index, body)
        return Signed(kind, height, view, self.index, body, self.key.sign(digest), proof)


def _extension(
    genesis: Genesis, genesis_hash: str, block: str, state: RoundState, rounds: int
) -> Genesis:
    return msgspec.structs.replace(
        genesis, rounds=rounds, start=state, extends=Extension(genesis_hash, block)
    )

"""What must hold in every schedule, checked from outside the nodes."""

from collections import defaultdict
from collections.abc import Sequence

from fedquorum.chain.blocks import Block
from fedquorum.chain.consensus.pbft import VOTES, Claim
from fedquorum.chain.ledger import headers_in
from fedquorum.errors import RuleError
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.encoding import decode, hash_of
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, Settlement
from fedquorum.protocol.settlement import medians, settle, with_model
from fedquorum.protocol.weights import Weights, check_update
from fedquorum.sim.schedules.stand_ins import MEASURING_NOISE, true_figure
from fedquorum.sim.schedules.world import Seat, World


class ViolationError(Exception):
    """The nodes broke a promise of the protocol."""


class Referee:
    def __init__(self, world: World, faulty: set[int]) -> None:
        self._world = world
        self._faulty = faulty
        self._state = world.spec.genesis.start
        self.chain: list[Block] = []
        self.view_changes = 0
        self._said: dict[tuple[int, Kind, int, int], bytes] = {}
        self._views: dict[tuple[int, int], int] = defaultdict(int)
        self._locks: dict[tuple[int, int], int] = {}
        self._commits: dict[tuple[int, int, bytes], set[int]] = defaultdict(set)
        self._decidable: dict[int, bytes] = {}

    def sent(self, seat: Seat, message: Signed) -> None:
        if message.sender != seat.index:
            return
        if message.kind is Kind.COMMIT:
            self._count_commit(message)
        if seat.index not in self._faulty and message.kind in (*VOTES, Kind.ATTESTATION):
            self._check_consistent(message)

    def _count_commit(self, message: Signed) -> None:
        """A quorum of commits is a decision, even if the network delivers it to nobody."""
        signers = self._commits[message.height, message.view, message.body]
        signers.add(message.sender)
        decided = len(signers) >= self._world.spec.validators.quorum
        if decided and self._decidable.setdefault(message.height, message.body) != message.body:
            raise ViolationError(f"two blocks have commit certificates at height {message.height}")

    def _check_consistent(self, message: Signed) -> None:
        sender, kind, height, view = message.sender, message.kind, message.height, message.view
        who = f"honest validator {sender}, at height {height},"
        if self._said.setdefault((sender, kind, height, view), message.body) != message.body:
            raise ViolationError(f"{who} signed two {kind.name} messages in view {view}")
        if kind is Kind.ATTESTATION:
            return
        if view < self._views[sender, height]:
            raise ViolationError(f"{who} voted in view {view}, which it had left")
        self._views[sender, height] = view
        if kind is Kind.COMMIT:
            self._locks[sender, height] = view
        elif kind is Kind.VIEW_CHANGE and self._locks.get((sender, height), view) < view:
            claimed = decode(message.body, Claim).view
            if claimed is None or claimed < self._locks[sender, height]:
                raise ViolationError(f"{who} forgot the block that it voted to commit")

    def committed(self, seat: Seat, height: int) -> None:
        if seat.index in self._faulty:
            return
        certified = seat.store.block(height)
        if height <= len(self.chain):
            if certified.block != self.chain[height - 1]:
                raise ViolationError(f"honest nodes committed different blocks at height {height}")
            return
        try:
            self._world.spec.check_certificate(certified)
            self._check_valid(certified.block)
        except RuleError as error:
            raise ViolationError(
                f"an invalid block committed at height {height}: {error}"
            ) from None
        self.chain.append(certified.block)
        self.view_changes += certified.commits[0].view

    def _check_valid(self, block: Block) -> None:
        """Stated apart from the validators' own checks, so that a hole in those shows."""
        spec = self._world.spec
        if block.parent != (self.chain[-1].digest if self.chain else spec.hash):
            raise RuleError("wrong parent")
        if block.settlement is None:
            spec.check_signers(block.messages, Kind.UPDATE, block.height)
            for header in headers_in(block.messages).values():
                if header.parent_model != self._state.model:
                    raise RuleError("an update of another model")
                check_update(self._weights(header.update), spec.genesis.layout)
            return
        spec.check_quorum(block.messages, Kind.ATTESTATION, block.height)
        if block.settlement != self._settlement(block.messages):
            raise RuleError("wrong settlement")
        self._state = block.settlement.following

    def _settlement(self, attestations: Sequence[Signed]) -> Settlement:
        genesis, strategy, state = self._world.spec.genesis, self._world.strategy, self._state
        headers = headers_in(self.chain[-1].messages)
        figures = [decode(message.body, Attestation).figures for message in attestations]
        for values in medians(figures).values():
            for device, value in zip(headers, values, strict=True):
                if not 0 <= value - true_figure(device) < MEASURING_NOISE:
                    raise RuleError("a median outside the honest validators' range")
        settlement = settle(genesis, strategy, state, headers, figures)
        model = aggregate(
            genesis,
            strategy,
            self._weights(state.model),
            settlement.outcomes,
            lambda device: self._weights(headers[device].update),
        )
        return with_model(settlement, state, hash_of(model.to_blob()) if model else state.model)

    def _weights(self, blob: str) -> Weights:
        for seat in self._world.seats:
            if seat.validates and seat.index not in self._faulty and blob in seat.blobs:
                return Weights.from_blob(seat.blobs.get(blob))
        raise RuleError("no honest validator holds one of its blobs")

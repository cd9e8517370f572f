"""What must hold in every schedule, checked from outside the nodes."""

from collections import defaultdict

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.consensus.pbft import Claim
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import VOTES, Kind, Signed
from fedquorum.protocol.round import BlobSource, Round
from fedquorum.protocol.settlement import medians
from fedquorum.protocol.weights import Weights
from fedquorum.sim.schedules.stand_ins import MEASURING_NOISE, initial_model, true_figure
from fedquorum.sim.schedules.world import VirtualHost, World


class ViolationError(Exception):
    """The nodes broke a promise of the protocol."""


class Referee:
    def __init__(self, world: World, faulty: set[int]) -> None:
        self._world = world
        self._faulty = faulty
        store = Store(None)
        self._ledger = Ledger(world.spec, store, world.machine(world.spec, store))
        self._blob_size = len(initial_model(world.spec.genesis.layout.length("parameters")))
        self.chain: list[Block] = []
        self.view_changes = 0
        self._said: dict[tuple[int, Kind, int, int], bytes] = {}
        self._views: dict[tuple[int, int], int] = defaultdict(int)
        self._locks: dict[tuple[int, int], int] = {}
        self._commits: dict[tuple[int, int, bytes], set[int]] = defaultdict(set)
        self._decidable: dict[int, bytes] = {}

    def sent(self, host: VirtualHost, message: Signed, size: int) -> None:
        limits = self._world.spec.limits
        fits = limits.admit(message.kind, len(message.body), len(message.proof))
        if host.index not in self._faulty and not (fits and size <= limits.message):
            raise ViolationError(f"an honest {message.kind.name} message is over its size limit")
        if message.sender != host.index:
            return
        if message.kind is Kind.COMMIT:
            self._count_commit(message)
        if host.index not in self._faulty and message.kind in (*VOTES, Kind.ATTESTATION):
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

    def committed(self, host: VirtualHost, height: int) -> None:
        if host.index in self._faulty:
            return
        certified = host.store.block(height)
        if height <= len(self.chain):
            if certified.block != self.chain[height - 1]:
                raise ViolationError(f"honest nodes committed different blocks at height {height}")
            return
        try:
            self._world.spec.check_certificate(certified)
            self._check_valid(certified)
        except RuleError as error:
            raise ViolationError(
                f"an invalid block committed at height {height}: {error}"
            ) from None
        self.chain.append(certified.block)
        self.view_changes += certified.commits[0].view

    def _check_valid(self, certified: Certified) -> None:
        """By the nodes' rule on a ledger of its own, and by what that rule is meant to give."""
        world, ledger, block = self._world, self._ledger, certified.block
        source = BlobSource(self._weights, self._blob_size)
        this = Round(world.spec.genesis, ledger.state, world.strategy, source)
        execution = validate_block(ledger, block, this)
        if block.settlement:
            figures = [attestation.figures for attestation in block.attestations().values()]
            for values in medians(figures).values():
                for device, value in zip(ledger.sealed, values, strict=True):
                    if not 0 <= value - true_figure(device) < MEASURING_NOISE:
                        raise RuleError("a median outside the honest validators' range")
            model = self._weights(block.settlement.following.model)
            honest = [h for h in world.hosts if h.validates and h.index not in self._faulty]
            witnesses = sum(host.learner.answers_finitely(model) for host in honest)
            if witnesses <= world.spec.validators.tolerated:
                raise RuleError("a model that too few honest validators find finite")
        wanted = {host.rounds for host in world.hosts if host.index not in self._faulty}
        if block.amendment and block.amendment.last_round not in wanted:
            raise RuleError("an amendment that no honest operator asked for")
        ledger.append(certified, execution)

    def _weights(self, blob: str) -> Weights:
        for host in self._world.hosts:
            if host.validates and host.index not in self._faulty and blob in host.blobs:
                return Weights.from_blob(host.blobs.get(blob))
        raise RuleError("no honest validator holds one of its blobs")

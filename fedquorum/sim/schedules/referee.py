"""What must hold in every schedule, checked from outside the nodes."""

from collections import defaultdict

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.consensus.pbft import Claim
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment, Role, is_own_leaving
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import VOTES, Kind, Signed
from fedquorum.protocol.round import BlobSource, Round
from fedquorum.protocol.settlement import medians
from fedquorum.protocol.weights import Weights
from fedquorum.sim.schedules.stand_ins import MEASURING_NOISE, true_figure
from fedquorum.sim.schedules.world import VirtualHost, World


class ViolationError(Exception):
    """The nodes broke a promise of the protocol."""


class Referee:
    def __init__(self, world: World, faulty: set[int]) -> None:
        self._world = world
        self._faulty = faulty
        store = Store(None)
        self._ledger = Ledger(world.spec, store, world.machine(world.spec, store))
        self.chain: list[Block] = []
        self.view_changes = 0
        self._validators = set(map(world.spec.name, world.spec.validators))
        self._said: dict[tuple[int, Kind, int, int], bytes] = {}
        self._views: dict[tuple[int, int], int] = defaultdict(int)
        self._locks: dict[tuple[int, int], int] = {}
        self._commits: dict[tuple[int, int, bytes], set[int]] = defaultdict(set)
        self._decidable: dict[int, bytes] = {}

    @property
    def spec(self) -> ChainSpec:
        return self._ledger.spec

    def sent(self, host: VirtualHost, message: Signed, size: int) -> None:
        limits = host.spec.limits
        fits = limits.admit(message.kind, len(message.body), len(message.proof))
        if host.index not in self._faulty and not (fits and size <= limits.message):
            raise ViolationError(f"an honest {message.kind.name} message is over its size limit")
        if message.sender != host.index:
            return
        if message.kind is Kind.COMMIT:
            self._count_commit(host, message)
        if host.index not in self._faulty and message.kind in (*VOTES, Kind.ATTESTATION):
            self._check_consistent(message)

    def _count_commit(self, host: VirtualHost, message: Signed) -> None:
        """A quorum of commits is a decision, even if the network delivers it to nobody."""
        signers = self._commits[message.height, message.view, message.body]
        epoch = max(host.spec, self._ledger.spec, key=lambda each: each.first_height).at(
            message.height
        )
        if message.sender in epoch.validators and host.key.address in epoch.ids:
            signers.add(message.sender)
        decided = len(signers) >= epoch.validators.quorum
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
        # It may have fetched blocks that only a liar had committed.
        for earlier in range(len(self.chain) + 1, height):
            self.committed(host, earlier)
        certified = host.store.block(height)
        if height <= len(self.chain):
            if certified.block != self.chain[height - 1]:
                raise ViolationError(f"honest nodes committed different blocks at height {height}")
            return
        try:
            self._ledger.spec.check_certificate(certified)
            self._check_voters(certified)
            self._check_valid(certified)
        except RuleError as error:
            raise ViolationError(
                f"an invalid block committed at height {height}: {error}"
            ) from None
        self.chain.append(certified.block)
        self.view_changes += certified.commits[0].view

    def _check_voters(self, certified: Certified) -> None:
        """By a count of its own, so that a fault in the nodes' rule cannot hide."""
        voters, block = (
            {self._ledger.spec.name(each.sender) for each in certified.commits},
            certified.block,
        )
        if not voters <= self._validators or 3 * len(voters) < 2 * len(self._validators):
            raise RuleError("its voters are no quorum of the validators of its height")
        if block.settlement and (amendment := self.chain[-1].amendment):
            self._validators -= {change.name for change in amendment.changes}
            self._validators |= {c.name for c in amendment.changes if c.role is Role.VALIDATOR}

    def _check_valid(self, certified: Certified) -> None:
        """By the nodes' rule on a ledger of its own, and by what that rule is meant to give."""
        world, ledger, block = self._world, self._ledger, certified.block
        source = BlobSource(self._blob)
        this = Round(ledger.spec.genesis, ledger.state, world.strategy, source)
        execution = validate_block(ledger, block, this)
        if block.settlement:
            figures = [attestation.figures for attestation in block.attestations().values()]
            for values in medians(figures).values():
                for device, value in zip(ledger.sealed, values, strict=True):
                    if not 0 <= value - true_figure(device) < MEASURING_NOISE:
                        raise RuleError("a median outside the honest validators' range")
            model = Weights.from_blob(self._blob(block.settlement.following.model))
            honest = [
                h
                for h in world.hosts
                if h.index in ledger.spec.validators
                and h.key.address in ledger.spec.ids
                and h.index not in self._faulty
            ]
            witnesses = sum(host.learner.answers_finitely(model) for host in honest)
            if witnesses <= ledger.spec.validators.tolerated:
                raise RuleError("a model that too few honest validators find finite")
        if (amendment := block.amendment) and not is_own_leaving(
            ledger.spec.genesis, amendment, block.approvals[0].sender
        ):
            hosts = (host for host in world.hosts if host.index not in self._faulty)
            if not any(amendment in (Amendment(host.rounds), *host.approved) for host in hosts):
                raise RuleError("an amendment that no honest operator asked for")
        ledger.append(certified, execution)

    def _blob(self, blob: str) -> bytes:
        for host in self._world.hosts:
            if host.index not in self._faulty and blob in host.blobs:
                return host.blobs.mapped(blob)
        raise RuleError("no honest validator holds one of its blobs")

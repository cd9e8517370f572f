"""What a node's roles share: its chain, blobs, messages and clock."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import Signer
from fedquorum.config.network import Network
from fedquorum.errors import RunError
from fedquorum.net.blobs import Blobs
from fedquorum.net.downloads import Downloads
from fedquorum.net.messaging import Messaging
from fedquorum.net.patience import Patience
from fedquorum.node.events import Evidence, Phase, Span
from fedquorum.node.host import Host
from fedquorum.node.privacy_budget import PrivacyBudget
from fedquorum.node.sync.presence import Presence
from fedquorum.node.timing import Timing
from fedquorum.protocol.amendments import Amendment
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.round import BlobSource, Round, changed_model, check_header
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Learner


@dataclass(frozen=True)
class Options:
    """What a node's operator chooses, and the chain does not."""

    network: Network
    rounds: int
    """A validator approves an amendment to so many, and a device trains for them."""
    standalone: bool = False
    """Whether its own log is all that its user sees, and nobody starts the others with it."""
    pruned_through: int = 0
    has_own_test: bool = False
    """Whether its test data is its own. If not, it tests only the last model on its part."""
    approved: Callable[[Ledger], Iterable[Amendment]] | None = None
    """The changes of the members that its operator has approved so far."""
    budget: PrivacyBudget | None = None

    @property
    def tests_only_its_site(self) -> bool:
        """Whether all the test data that it has is its own site's, as a party's is."""
        return self.standalone and self.has_own_test


class Context:
    def __init__(
        self,
        host: Host,
        signer: Signer,
        ledger: Ledger,
        blobs: Blobs,
        strategy: Strategy,
        learner: Learner,
        options: Options,
    ) -> None:
        self.host = host
        self.signer = signer
        self.index = signer.index
        self.spec = signer.spec
        """A node serves one epoch, and is then made anew with its new peers."""
        self.ledger = ledger
        self.blobs = blobs
        self.strategy = strategy
        self.learner = learner
        self.options = options
        self.timing = Timing(options.network)
        self.messaging = Messaging(host, signer)
        self.presence = Presence(host, options.network, self.index)
        self.downloads = Downloads(host, self.timing.backoff)
        # An upload that is given up cannot be carried on elsewhere, so it gets longer.
        self.upload_patience = Patience(host.awake, 2 * self.timing.retry)
        self.receipts_due = self.timing.retry
        """Seconds after which a device tries elsewhere. They follow what its last update took."""
        self._making: set[str] = set()
        self.to_self: deque[Signed] = deque()
        """Messages from one of this node's roles to the other."""
        self.after_event: Callable[[], None] = lambda: None
        self._reported: set[tuple[int, str]] = set()
        self.round = self.new_round()

    @property
    def is_over(self) -> bool:
        """Whether no block is left for this node to work on."""
        return self.is_complete or self.is_outdated

    @property
    def is_complete(self) -> bool:
        return self.ledger.is_complete_for(self.options.rounds)

    @property
    def is_outdated(self) -> bool:
        return self.ledger.spec.first_height > self.spec.first_height

    @property
    def has_left(self) -> bool:
        return self.signer.key.address not in self.ledger.spec.ids

    @property
    def wants_more(self) -> bool:
        return self.options.rounds > self.ledger.chain_state.planned_rounds

    @property
    def unawaited(self) -> set[int]:
        return self.ledger.chain_state.unawaited(self.spec.genesis.constants)

    def new_round(self) -> Round:
        source = BlobSource(self.blobs.mapped, self.blobs.put)
        return Round(self.ledger.spec.genesis, self.ledger.state, self.strategy, source)

    def deadline_seconds(self) -> float:
        """For the updates of the present round."""
        planned = self.learner.planned_samples
        return self.timing.deadline(
            self.spec.genesis, self.ledger.state, planned, self.spec.sizes.update
        )

    def header_of(self, message: Signed) -> UpdateHeader:
        """Read an update's header, which must belong to the present round."""
        header = UpdateHeader.of(message.body)
        check_header(self.spec.genesis, self.ledger.state, message.sender, header)
        return header

    def later(self, delay: float, callback: Callable[[], None] = lambda: None) -> None:
        """Wake the node after a delay, unless the chain has moved on by then."""
        height = self.ledger.height

        def wake() -> None:
            if self.ledger.height == height:
                callback()
                self.after_event()

        self.host.later(delay, wake)

    def work[Result](self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        def finish(result: Result) -> None:
            done(result)
            self.after_event()

        self.host.work(job, finish)

    def other_validators(self) -> list[int]:
        """In an order that differs by member, to spread requests; the silent ones come last."""
        others = self.spec.validators.starting_at(self.index)
        silent = self.presence.silent(others)
        return sorted((other for other in others if other != self.index), key=silent.__contains__)

    def obtain(self, models: Iterable[str | None]) -> bool:
        """Whether these are all here. Those that are not get made or fetched."""
        missing = [blob for blob in models if blob and blob not in self.blobs]
        for blob in missing:
            if not (blob in self._making or self._obtain_by_change(blob)):
                self.downloads.want(blob, self.spec.sizes.model, self.other_validators())
        return not missing

    def obtain_updates(self, updates: Iterable[str], wait: float = 0.0) -> bool:
        missing = [blob for blob in updates if blob not in self.blobs]
        for blob in missing:
            self.downloads.want(blob, self.spec.sizes.update, self.other_validators(), wait)
        return not missing

    def make(self, models: Iterable[str], job: Callable[[], object]) -> None:
        """The job stores these models, which are not fetched meanwhile."""
        coming = set(models) - self._making
        self._making |= coming
        self.work(job, lambda _: self._making.difference_update(coming))

    def _obtain_by_change(self, model: str) -> bool:
        """A change is a quarter of a model. False if that way is closed."""
        state, blobs, validators = self.ledger.state, self.blobs, self.other_validators()
        if not (model == state.model and state.change and (state.previous_model or "") in blobs):
            return False
        if state.change not in blobs:
            self.downloads.want(state.change, self.spec.sizes.update, validators)
            return self.downloads.refusals(state.change) < 2 * len(validators)
        parts = blobs.mapped(state.previous_model or ""), blobs.mapped(state.change)

        def apply() -> None:
            if blobs.put(changed_model(self.spec.genesis, *parts)) != model:
                raise RunError(f"the change of round {state.round - 1} does not give its model")

        self.downloads.cancel(model)
        self.make([model], apply)
        return True

    def weights(self, blob_hash: str) -> Weights:
        return Weights.from_blob(self.blobs.mapped(blob_hash))

    def record_span(self, round_number: int, phase: Phase, start: float) -> float:
        """Log a phase that ends now, and return the time."""
        end = self.host.now()
        self.host.record(Span(round_number, phase, start, end))
        return end

    def report_conflict(self, first: Signed, second: Signed) -> None:
        """Keep two conflicting messages as evidence: one pair for each signer and kind."""
        kind = first.kind.name.lower()
        if (first.sender, kind) not in self._reported:
            self._reported.add((first.sender, kind))
            pair = encode(first).hex(), encode(second).hex()
            self.host.record(Evidence(self.ledger.state.round, first.sender, kind, pair))

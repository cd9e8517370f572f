"""What a node's roles share: its chain, blobs, messages and clock."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import Signer
from fedquorum.config.network import Network
from fedquorum.net.blobs import Blobs
from fedquorum.net.messaging import Messaging
from fedquorum.net.transfers import Transfers
from fedquorum.node.events import Evidence, Phase, Span
from fedquorum.node.host import Host
from fedquorum.node.sync.presence import Presence
from fedquorum.node.timing import Timing
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.round import BlobSource, Round, check_header
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Learner

Result = TypeVar("Result")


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
        initial_model: bytes,
    ) -> None:
        self.host = host
        self.signer = signer
        self.index = signer.index
        self.spec = ledger.spec
        self.ledger = ledger
        self.blobs = blobs
        self.strategy = strategy
        self.learner = learner
        self.blob_size = len(initial_model)
        """The layout fixes it, for every model and well-formed update."""
        self.options = options
        self.timing = Timing(options.network)
        self.messaging = Messaging(host, signer, self.blob_size)
        self.presence = Presence(host, options.network, self.index)
        self.transfers = Transfers(
            host,
            self.messaging,
            self.timing.backoff,
            blobs,
            self.blob_size,
            self.spec.genesis.constants.chunk_bytes,
        )
        self.to_self: deque[Signed] = deque()
        """Messages from one of this node's roles to the other."""
        self.after_event: Callable[[], None] = lambda: None
        self._reported: set[tuple[int, str]] = set()
        self.round = self.new_round()
        blobs.put(initial_model)

    @property
    def is_over(self) -> bool:
        """Whether the chain is complete, and this node asks for no more rounds."""
        return self.ledger.finished and not self.wants_more

    @property
    def wants_more(self) -> bool:
        return self.options.rounds > self.ledger.chain_state.planned_rounds

    @property
    def unawaited(self) -> set[int]:
        return self.ledger.chain_state.unawaited(self.spec.genesis.constants)

    def new_round(self) -> Round:
        source = BlobSource(self.weights, self.blob_size)
        return Round(self.spec.genesis, self.ledger.state, self.strategy, source)

    def deadline_seconds(self) -> float:
        """For the updates of the present round."""
        planned = self.learner.planned_samples
        return self.timing.deadline(self.spec.genesis, self.ledger.state, planned, self.blob_size)

    def header_of(self, message: Signed) -> UpdateHeader:
        """Read an update's header, which must belong to the present round."""
        header = decode(message.body, UpdateHeader)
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

    def work(self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        def finish(result: Result) -> None:
            done(result)
            self.after_event()

        self.host.work(job, finish)

    def other_validators(self) -> list[int]:
        """In an order that differs by member, to spread requests; the silent ones come last."""
        others = self.spec.validators.starting_at(self.index)
        silent = self.presence.silent(others)
        return sorted((other for other in others if other != self.index), key=silent.__contains__)

    def obtain(self, hashes: Iterable[str | None]) -> bool:
        """Whether these blobs are all here. Those that are not get fetched."""
        missing = [blob for blob in hashes if blob and blob not in self.blobs]
        for blob in missing:
            self.transfers.want(blob, self.other_validators())
        return not missing

    def weights(self, blob_hash: str) -> Weights:
        return Weights.from_blob(self.blobs.get(blob_hash))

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

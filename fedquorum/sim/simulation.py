"""A run without processes or network, recorded as a real chain that can be audited."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from fedquorum.chain.blocks import Certified, settle_height
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Content, Ledger
from fedquorum.chain.store import Store
from fedquorum.chain.validity import validate_block
from fedquorum.config.settings import Config
from fedquorum.deploy.local.setup import Setup, prepared
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import RunError
from fedquorum.node.events import (
    Committed,
    Evaluated,
    Event,
    EventWriter,
    Rejected,
    Settled,
    Span,
    Started,
    Submitted,
    Tested,
)
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.failure import check_progress
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Amendment
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Trained
from fedquorum.scoring.fixed import ONE
from fedquorum.sim.attacks import staged_genesis
from fedquorum.sim.kept import KeptStates
from fedquorum.sim.learners import Delivery
from fedquorum.sim.rounds import PlayedRound, Position, play
from fedquorum.sim.workers import Workers


def run_simulated(
    config: Config,
    path: Path,
    watcher: Watcher,
    resume: bool = False,
    workers: Workers | None = None,
) -> RunFolder:
    with prepared(config, path, "simulated", resume, staged_genesis) as setup:
        folder = setup.run.node(0)
        watcher.begin(setup.run, setup.rounds, setup.task.kind_in_words)
        with Store(folder.chain) as store, closing(EventWriter(folder.events)) as log:

            def record(event: Event) -> None:
                log.write(event)
                watcher.event(0, event)

            _Recorder(setup, store, record).run(workers)
        return setup.run


class _Recorder:
    """Signs each played round for all members, into the blocks that they would have agreed on."""

    def __init__(self, setup: Setup, store: Store, record: Callable[[Event], None]) -> None:
        self._setup = setup
        self._record = record
        self._spec = spec = setup.run.spec
        self._ledger = Ledger(spec, store, Evm(spec, store))
        self._signers = setup.keyring.signers(spec)
        self._blobs = setup.run.node(0).blobs
        self._kept = KeptStates(setup.run, store)
        self._epoch = time.time() - time.monotonic()

    def run(self, workers: Workers | None) -> None:
        setup, ledger, genesis = self._setup, self._ledger, self._spec.genesis
        frozen = {genesis.frozen: setup.run.blobs.get(genesis.frozen)} if genesis.frozen else {}
        if ledger.finished and not self._wants_more:
            return
        start = self._position()
        since = self._now()
        self._record(Started(ledger.state.round, since, os.getpid()))
        rounds = play(
            setup.config,
            setup.task,
            genesis,
            frozen,
            start=start,
            last_round=setup.config.rounds,
            workers=workers,
        )
        with closing(rounds):
            for played in rounds:
                since = self._write(played, since)
                limit = min(setup.config.network.barren_limit, ledger.last_round)
                check_progress(genesis, played.settlement, limit)
                del played

    @property
    def _wants_more(self) -> bool:
        return self._setup.config.rounds > self._ledger.chain_state.planned_rounds

    def _position(self) -> Position:
        """From what is stored: training again could differ on another machine or release."""
        ledger, state = self._ledger, self._ledger.state
        sealed = {
            device: Delivery(
                device, header, Trained(self._weights(header.update), header.loss / ONE), 0.0
            )
            for device, header in ledger.sealed.items()
        }
        held = {name: self._weights(name) for name in state.blobs}
        return Position(state, held, self._kept.load(), None if ledger.sealing else sealed)

    def _write(self, played: PlayedRound, since: float) -> float:
        ledger, played_at = self._ledger, self._now()
        for blob_hash, blob in played.blobs():
            self._blobs.put(blob, blob_hash)
        validators = self._spec.validators
        if ledger.sealing:
            headers = [self._sign(d, Kind.UPDATE, encode(h)) for d, h in played.headers.items()]
            amendment = encode(Amendment(self._setup.config.rounds))
            approving = validators if self._wants_more else ()
            approvals = [self._sign(each, Kind.APPROVAL, amendment) for each in approving]
            trained = {device: each.trained for device, each in played.deliveries.items()}
            self._kept.save({device: each.kept for device, each in trained.items() if each.kept})
            self._commit(Content(headers, None, approvals), played)
            self._log_training(played, since)
        self._kept.drop_old()
        attestations = [
            self._sign(validator, Kind.ATTESTATION, encode(replace(each, seal=ledger.parent)))
            for validator, each in zip(validators, played.attestations, strict=True)
        ]
        self._commit(Content(attestations, played.settlement), played)
        return self._log(played, since, played_at)

    def _commit(self, content: Content, played: PlayedRound) -> None:
        validators, ledger = self._spec.validators, self._ledger
        block, execution = ledger.build(self._signers[ledger.leaders[0]], content)
        validate_block(ledger, block, played.round, execution)
        digest, voters = bytes.fromhex(block.digest), validators.ids[: validators.quorum]
        commits = tuple(self._sign(voter, Kind.COMMIT, digest) for voter in voters)
        ledger.append(Certified(block, commits), execution)

    def _log_training(self, played: PlayedRound, since: float) -> None:
        number, record = played.state.round, self._record
        for device, delivery in played.deliveries.items():
            trained = delivery.trained
            record(Span(number, "train", since, since + delivery.seconds, device=device))
            record(Submitted(number, {"loss": trained.loss, **trained.metrics}, device))
        for device, reason in played.rejected.items():
            record(Rejected(number, device, reason))

    def _log(self, played: PlayedRound, since: float, played_at: float) -> float:
        """The phases have their measured lengths, and are laid end to end."""
        number, record, end = played.state.round, self._record, self._now()
        aggregating = played_at - played.aggregating_seconds
        attesting = max(since, aggregating - sum(set(played.measuring_seconds)))
        record(Span(number, "collect", since, attesting))
        record(Span(number, "attest", attesting, aggregating))
        record(Span(number, "aggregate", aggregating, end))
        record(Committed(number, settle_height(number), 0, end))
        block = self._ledger.store.block(settle_height(number)).block
        record(Settled.of(block, self._spec.genesis.constants))
        for device, metrics in played.site_metrics.items():
            if metrics:
                record(Tested(number, {**metrics}, device))
        record(Evaluated(number, {**played.metrics}))
        return end

    def _sign(self, member: int, kind: Kind, body: bytes) -> Signed:
        return self._signers[member].sign(kind, self._ledger.height, body)

    def _weights(self, blob_hash: str) -> Weights:
        if (blob := self._setup.run.find_blob(blob_hash)) is None:
            raise RunError(f"{self._setup.run.path} lacks the model or update {blob_hash}")
        return Weights.from_blob(blob)

    def _now(self) -> float:
        return self._epoch + time.monotonic()

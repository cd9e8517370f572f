"""A run without processes or network, recorded as a real chain that can be audited."""

import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from fedquorum.chain.blocks import Certified, seal_height, settle_height
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Content, Ledger
from fedquorum.chain.store import Store
from fedquorum.chain.validity import validate_block
from fedquorum.config.settings import Config
from fedquorum.deploy.local.setup import Setup, prepared
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import RunError
from fedquorum.node.ending import recording_end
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
from fedquorum.sim.attacks import staged_genesis
from fedquorum.sim.changes import due_amendment
from fedquorum.sim.kept import KeptStates
from fedquorum.sim.learners import Delivery
from fedquorum.sim.rounds import PlayedRound, Position, play
from fedquorum.sim.workers import Workers

WRITING_THREADS = 16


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
        with (
            recording_end(path),
            Store(folder.chain) as store,
            closing(EventWriter(folder.events)) as log,
        ):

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
        spec = setup.run.spec
        self._ledger = Ledger(spec, store, Evm(spec, store))
        self._signers = setup.keyring.signers(self._ledger.spec)
        self._blobs = setup.run.node(0).blobs
        self._kept = KeptStates(setup.run, store)
        self._epoch = time.time() - time.monotonic()

    def run(self, workers: Workers | None) -> None:
        setup, ledger, genesis = self._setup, self._ledger, self._ledger.spec.genesis
        frozen = {genesis.frozen: setup.run.blobs.get(genesis.frozen)} if genesis.frozen else {}
        if ledger.is_complete_for(setup.config.rounds):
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

    def _position(self) -> Position:
        """From what is stored: training again could differ on another machine or release."""
        ledger, state = self._ledger, self._ledger.state
        sealed = {
            device: Delivery(device, header, self._blob(header.update))
            for device, header in ledger.sealed.items()
        }
        held = {name: self._blob(name) for name in state.blobs}
        heights = range(1, seal_height(state.round), 2) if ledger.spec.genesis.privacy else ()
        trainings = Counter(
            each.sender for h in heights for each in ledger.store.block(h).block.messages
        )
        return Position(
            state, held, self._kept.load(), None if ledger.sealing else sealed, trainings
        )

    def _write(self, played: PlayedRound, since: float) -> float:
        ledger, played_at = self._ledger, self._now()
        blobs = played.blobs()
        # Side by side, many small files share their waits for the disk.
        with ThreadPoolExecutor(WRITING_THREADS) as pool:
            list(pool.map(lambda name: self._blobs.put(blobs[name], name), blobs))
        validators = ledger.spec.validators
        if ledger.sealing:
            headers = [self._sign(d, Kind.UPDATE, encode(h)) for d, h in played.headers.items()]
            due = due_amendment(self._setup.config, ledger)
            approvals = [self._sign(each, Kind.APPROVAL, encode(due)) for each in validators if due]
            self._kept.save({d: each.kept for d, each in played.deliveries.items() if each.kept})
            self._commit(Content(headers, None, approvals), played)
            self._log_training(played, since)
        self._kept.drop_old()
        attestations = [
            self._sign(validator, Kind.ATTESTATION, encode(replace(each, seal=ledger.parent)))
            for validator, each in zip(validators, played.attestations, strict=True)
        ]
        self._commit(Content(attestations, played.settlement), played)
        if ledger.spec.first_height == ledger.height:
            self._setup.run.follow()
            self._signers = self._setup.keyring.signers(ledger.spec)
        return self._log(played, since, played_at)

    def _commit(self, content: Content, played: PlayedRound) -> None:
        validators, ledger = self._ledger.spec.validators, self._ledger
        block, execution = ledger.build(self._signers[ledger.leaders[0]], content)
        validate_block(ledger, block, played.round, execution)
        digest, voters = bytes.fromhex(block.digest), validators.ids[: validators.quorum]
        commits = tuple(self._sign(voter, Kind.COMMIT, digest) for voter in voters)
        ledger.append(Certified(block, commits), execution)

    def _log_training(self, played: PlayedRound, since: float) -> None:
        number, record = played.state.round, self._record
        for device, delivery in played.deliveries.items():
            record(Span(number, "train", since, since + delivery.seconds, device=device))
            record(Submitted(number, {**delivery.metrics}, device))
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
        record(Settled.of(block, self._ledger.spec))
        for device, metrics in played.site_metrics.items():
            if metrics:
                record(Tested(number, {**metrics}, device))
        record(Evaluated(number, {**played.metrics}))
        return end

    def _sign(self, member: int, kind: Kind, body: bytes) -> Signed:
        return self._signers[member].sign(kind, self._ledger.height, body)

    def _blob(self, blob_hash: str) -> bytes:
        if (blob := self._setup.run.find_blob(blob_hash)) is None:
            raise RunError(f"{self._setup.run.path} lacks the model or update {blob_hash}")
        return blob

    def _now(self) -> float:
        return self._epoch + time.monotonic()

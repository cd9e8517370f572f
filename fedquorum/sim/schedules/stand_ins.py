"""Cheap replacements for the EVM, the disk and PyTorch."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from fedquorum.chain.blocks import Certified
from fedquorum.chain.execution import Execution
from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, genesis_document
from fedquorum.chain.store import Store
from fedquorum.config.loading import build_config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.genesis import Member
from fedquorum.protocol.new_genesis import make_genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.strategy import Strategy, load_strategy
from fedquorum.protocol.weights import Layout, Tensor, Weights
from fedquorum.protocol.work import Assignment, Metrics, Pace, Sealed, Trained
from fedquorum.scoring.fixed import ONE

Write = Callable[[Callable[[], None]], None]
"""Carries out a write, unless the node crashes just before it or just after."""

MEASURING_NOISE = 1000


def weights_of(*parameters: float) -> Weights:
    return Weights(np.array(parameters, np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


INITIAL_MODEL = weights_of(0, 0).to_blob()


@cache
def key_of(member: int) -> Key:
    return Key(hashlib.sha256(f"simulated member {member}".encode()).digest())


@cache
def _document(members: int, validators: int, settings: tuple[tuple[str, object], ...]) -> bytes:
    table = {"nodes": members, "rounds": 1000, "strategy": "tv-fedavg"}
    config = build_config(
        table, {"network.validators": validators, "rules.loss": "measured"} | dict(settings)
    )
    genesis = make_genesis(
        config,
        members=[Member(f"node-{i}", key_of(i).address, 100 + i, ONE) for i in range(members)],
        layout=Layout((Tensor(("weight",), (2,), "float32", "parameters"),)),
        model=hash_of(INITIAL_MODEL),
        frozen=None,
        contracts=CODE_HASH,
        created=0,
    )
    return genesis_document(genesis)


def toy_run(members: int, validators: int, **settings: object) -> tuple[ChainSpec, Strategy]:
    """A run whose model has two parameters."""
    spec = ChainSpec([_document(members, validators, tuple(settings.items()))])
    return spec, load_strategy(spec.genesis, None)


class ToyLearner:
    """Each validator measures slightly differently, so the leader's choice of quorum matters."""

    def __init__(self, device: int, figures: Sequence[str], step: float = 1.0) -> None:
        self.step = step
        self._device = device
        self._figures = figures

    def planned_samples(self, samples: int) -> int:
        return samples

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        pace(100 + self._device)
        first, second = assignment.model.parameters
        return Trained(weights_of(first + self.step, second + self._device), 1.0)

    def measure(self, sealed: Sealed) -> Figures:
        noise = self._device * self._device * 37
        values = tuple(
            true_figure(device) + (noise + device * self._device) % MEASURING_NOISE
            for device in sealed.updates
        )
        return dict.fromkeys(self._figures, values)

    def evaluate(self, model: Weights) -> Metrics:
        return {}


def _transaction(address: str, calldata: bytes) -> bytes:
    return hashlib.sha256(address.encode() + calldata).digest()


def true_figure(device: int) -> int:
    return ONE + device * ONE // 10


class HashingMachine:
    """Binds a block to its proposer and calldata, as the EVM does, by hashing alone."""

    def __init__(self, spec: ChainSpec, store: Store) -> None:
        self._members = spec.genesis.members

    def sign(self, key: Key, calldata: bytes) -> bytes:
        return _transaction(key.address, calldata)

    def execute(
        self, proposer: int, transaction: bytes, calldata: bytes, extra: bytes
    ) -> Execution:
        if transaction != _transaction(self._members[proposer].address, calldata):
            raise RuleError("its transaction is not the expected one")
        block_hash = hash_of(transaction + extra)
        return Execution(block_hash, transaction.hex(), 0, b"", transaction, {}, ())


class FallibleStore(Store):
    def __init__(self, write: Write) -> None:
        super().__init__(None)
        self._write = write

    def append(self, certified: Certified, execution: Execution | None) -> None:
        append = super().append
        self._write(lambda: append(certified, execution))

    def save(self, name: str, value: bytes) -> None:
        save = super().save
        self._write(lambda: save(name, value))


class FallibleBlobs:
    def __init__(self, write: Write) -> None:
        self.held: dict[str, bytes] = {}
        self._write = write

    def __contains__(self, blob_hash: str) -> bool:
        return blob_hash in self.held

    def put(self, blob: bytes, blob_hash: str | None = None) -> str:
        name = blob_hash or hash_of(blob)
        if name not in self.held:
            self._write(lambda: self.held.update({name: blob}))
        return name

    def get(self, blob_hash: str) -> bytes:
        return self.held[blob_hash]

    def read_part(self, blob_hash: str, offset: int, length: int) -> bytes:
        return self.held[blob_hash][offset : offset + length]

    def keep_only(self, hashes: Collection[str | None]) -> None:
        self.held = {name: blob for name, blob in self.held.items() if name in hashes}

"""Cheap replacements for the EVM, the disk and PyTorch."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache

import numpy as np

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.execution import Execution
from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, genesis_document
from fedquorum.chain.store import Store
from fedquorum.config.loading import build_config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.genesis import Member
from fedquorum.protocol.messages import Signed, signing_digest
from fedquorum.protocol.new_genesis import make_genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.strategy import Strategy, load_strategy
from fedquorum.protocol.weights import Layout, Tensor, Weights
from fedquorum.protocol.work import Assignment, Metrics, Pace, Sealed, Trained
from fedquorum.scoring.fixed import ONE

Write = Callable[[Callable[[], None]], None]
"""Carries out a write, unless the node crashes just before it or just after."""

MEASURING_NOISE = 1000
OVERFLOW = 2000
REMEMBERED = 1 << 17


def weights_of(*parameters: float) -> Weights:
    return Weights(np.array(parameters, np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


class _RememberingKey(Key):
    """Signatures are deterministic, and schedules repeat many of each other's messages."""

    def sign(self, digest: bytes) -> bytes:
        return _signature(self, digest)


@lru_cache(maxsize=REMEMBERED)
def _signature(key: Key, digest: bytes) -> bytes:
    return Key.sign(key, digest)


class _RememberingSpec(ChainSpec):
    """To compare with the signature that the sender's key gives is quicker than to recover it."""

    @lru_cache(maxsize=1024)  # noqa: B019 (the specs live for ever anyway)
    def is_authentic(self, message: Signed) -> bool:
        if self.ids.get(key_of(message.sender % 64).address) != message.sender:
            return super().is_authentic(message)
        fields = message.kind, message.height, message.view, message.sender, message.body
        digest = signing_digest(self.signing_hash(message.height), *fields)
        is_own = key_of(message.sender).sign(digest) == message.signature
        return is_own or super().is_authentic(message)


@cache
def key_of(member: int) -> Key:
    return _RememberingKey(hashlib.sha256(f"simulated member {member}".encode()).digest())


@cache
def initial_model(parameters: int) -> bytes:
    return weights_of(*[0] * parameters).to_blob()


@cache
def toy_run(
    members: int,
    validators: int | tuple[int, ...],
    *,
    parameters: int = 2,
    **settings: object,
) -> tuple[ChainSpec, Strategy]:
    """`validators` is their number, or their ids."""
    ids = tuple(range(validators)) if isinstance(validators, int) else validators
    table = {"nodes": members, "rounds": 1000, "strategy": "tv-fedavg"}
    config = build_config(table, {"rules.loss": "measured"} | settings)
    genesis = make_genesis(
        config,
        members=[Member(i, f"node-{i}", key_of(i).address, 100 + i, ONE) for i in range(members)],
        layout=Layout((Tensor(("weight",), (parameters,), "float32", "parameters"),)),
        model=hash_of(initial_model(parameters)),
        frozen=None,
        contracts=CODE_HASH,
        created=0,
        validators=ids,
    )
    spec = _RememberingSpec([genesis_document(genesis)])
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
        drift = np.float32(self._device + 1 / assignment.state.round)
        parameters = assignment.model.parameters + drift
        parameters[0] = assignment.model.parameters[0] + self.step
        return Trained(dataclasses.replace(assignment.model, parameters=parameters), 1.0)

    def measure(self, sealed: Sealed) -> Figures:
        noise = self._device * self._device * 37
        values = tuple(
            true_figure(device) + (noise + device * self._device) % MEASURING_NOISE
            for device in sealed.updates
        )
        return dict.fromkeys(self._figures, values)

    def answers_finitely(self, weights: Weights) -> bool:
        """Validators draw the line in different places, as those with data of their own do."""
        return bool(weights.parameters[0] < OVERFLOW * 2 ** (self._device % 4))

    def validation_loss(self, weights: Weights) -> float:
        return float(abs(weights.parameters[0] - 3))

    def evaluate(self, model: Weights) -> Metrics:
        return {}

    evaluate_at_site = evaluate


def _transaction(address: str, calldata: bytes) -> bytes:
    return hashlib.sha256(address.encode() + calldata).digest()


def true_figure(device: int) -> int:
    return ONE + device * ONE // 10


class HashingMachine:
    """Binds a block to its proposer and calldata, as the EVM does, by hashing alone."""

    def __init__(self, spec: ChainSpec, store: Store) -> None: ...

    def sign(self, key: Key, calldata: bytes) -> bytes:
        return _transaction(key.address, calldata)

    def execute(
        self,
        proposer: str,
        transaction: bytes,
        calldata: bytes,
        extra: bytes,
        protocol: int,
        upgrade: bool,
    ) -> Execution:
        if transaction != _transaction(proposer, calldata):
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

    def add_execution(self, block: Block, execution: Execution) -> None:
        add = super().add_execution
        self._write(lambda: add(block, execution))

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

    def mapped(self, blob_hash: str) -> bytes:
        return self.held[blob_hash]

    def drop(self, blob_hash: str) -> None:
        self.held.pop(blob_hash, None)

    def keep_only(self, hashes: Collection[str | None]) -> None:
        self.held = {name: blob for name, blob in self.held.items() if name in hashes}

"""One copy of a run's chain and blobs, whether in a run folder or behind a JSON-RPC URL.

What a source returns is its holder's word. `verify` checks it against the genesis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Annotated, Self

import msgspec

from fedquorum.audit.client import MOST_ANSWER_BYTES, Client, ServerError
from fedquorum.audit.spending import Accounts
from fedquorum.chain.blocks import Certified
from fedquorum.chain.rpc import params
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import Log
from fedquorum.errors import DamageError, InputError, RuleError, RunError
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.weights import Layout

# Half of what a server gives in one answer.
LOGS_AT_ONCE = 10_000
LARGEST_BLOB = 4 * 2**30

Topics = Sequence[Sequence[bytes]]
"""The values that are wanted at each place; an empty place matches any."""


class Source(ABC):
    """For one thread at a time."""

    name: str
    spec: ChainSpec
    run: RunFolder | None
    """The folder, with the nodes' own logs; None behind a URL."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def height(self) -> int:
        """That of the latest block. It grows while the run is going."""

    @property
    @abstractmethod
    def pruned_through(self) -> int:
        """The last round whose updates its holder says that it dropped on request."""

    @abstractmethod
    def block(self, height: int) -> Certified: ...

    @abstractmethod
    def logs(self, first: int, last: int, topics: Topics = ()) -> list[Log]:
        """The logs of blocks `first` to `last`. For many blocks, use `paged_logs`."""

    @abstractmethod
    def blob(self, blob_hash: str) -> bytes | None:
        """None if it is not there; `RunError` if it does not have its hash."""

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts(self.spec.genesis)

    def follow(self, height: int) -> ChainSpec:
        """Take in the changes of the members up to this block."""
        try:
            self.spec = self.spec.through(self.block(height).block if height else None, self.block)
        except RuleError as error:
            raise DamageError(f"{self.name} is damaged: {error}") from None
        return self.spec

    def last_round(self, height: int) -> int:
        """The run's last round, as its amendments up to this height have it."""
        return self.spec.chain_state_after(self.block(height).block if height else None).last_round

    def paged_logs(self, first: int, last: int, topics: Topics, per_block: int) -> Iterator[Log]:
        """`per_block` is the most logs of one block that can match."""
        step = max(1, LOGS_AT_ONCE // per_block)
        for start in range(first, last + 1, step):
            yield from self.logs(start, min(last, start + step - 1), topics)


def is_url(location: str | Path) -> bool:
    return isinstance(location, str) and "://" in location


def read_source[Result](location: str, reader: Callable[[Source], Result]) -> Result:
    """In a folder, a copy that turns out damaged gives way to the next."""
    if is_url(location):
        with RemoteSource(location) as source:
            return reader(source)
    run = RunFolder(Path(location))
    return run.read(lambda store: reader(FolderSource(run, store)))


class FolderSource(Source):
    run: RunFolder

    def __init__(self, run: RunFolder, store: Store) -> None:
        self.run, self.spec = run, run.spec
        self.store = store
        self.name = self.store.name

    def close(self) -> None:
        self.store.close()

    @property
    def height(self) -> int:
        return self.store.height

    @property
    def pruned_through(self) -> int:
        return self.run.manifest.pruned_through

    def block(self, height: int) -> Certified:
        return self.store.block(height)

    def logs(self, first: int, last: int, topics: Topics = ()) -> list[Log]:
        return self.store.logs(first=first, last=last, topics=topics)

    def blob(self, blob_hash: str) -> bytes | None:
        return self.run.find_blob(blob_hash)


class _RemoteLog(msgspec.Struct, rename="camel"):
    block_number: params.Number
    log_index: params.Number
    address: params.Address
    topics: list[params.Hash]
    data: params.Data


_Documents = Annotated[list[str], msgspec.Meta(min_length=1)]


class RemoteSource(Source):
    def __init__(self, url: str) -> None:
        self.name, self.run = url, None
        self._client = Client(url)
        try:
            documents = self._client.call(_Documents, "fedquorum_genesis")
            self.spec = ChainSpec([text.encode() for text in documents])
        except BaseException as error:
            self.close()
            if isinstance(error, RuleError):
                raise InputError(f"{url} serves a damaged run: {error}") from None
            raise

    def close(self) -> None:
        self._client.close()

    @property
    def height(self) -> int:
        return int(self._client.call(params.Number, "eth_blockNumber"), 16)

    @property
    def pruned_through(self) -> int:
        return int(self._client.call(params.Number, "fedquorum_prunedThrough"), 16)

    def block(self, height: int) -> Certified:
        text: str | None = self._client.call(
            params.Data | None,  # type: ignore[arg-type]
            "fedquorum_getCertifiedBlock",
            height,
        )
        if text is None:
            raise InputError(f"{self.name} holds no block {height}")
        try:
            return Certified.from_bytes(_bytes(text))
        except RuleError as error:
            raise InputError(f"block {height} of {self.name} is damaged: {error}") from None

    def logs(self, first: int, last: int, topics: Topics = ()) -> list[Log]:
        places = [[f"0x{topic.hex()}" for topic in place] or None for place in topics]
        wanted = {"fromBlock": hex(first), "toBlock": hex(last), "topics": places}
        found = [
            Log(
                int(log.block_number, 16),
                int(log.log_index, 16),
                _bytes(log.address),
                tuple(map(_bytes, log.topics)),
                _bytes(log.data),
            )
            for log in self._client.call(list[_RemoteLog], "eth_getLogs", wanted)
        ]
        if any(not first <= log.height <= last for log in found):
            raise ServerError(f"{self.name} answers with logs that were not asked for")
        return found

    def blob(self, blob_hash: str) -> bytes | None:
        # Base64 takes a third more.
        most = MOST_ANSWER_BYTES + _largest_blob(self.spec.genesis.layout) * 4 // 3
        content: bytes | None = self._client.call(
            bytes | None,  # type: ignore[arg-type]
            "fedquorum_getBlob",
            blob_hash,
            most=most,
        )
        if content is not None and hash_of(content) != blob_hash:
            raise RunError(f"{self.name} serves a blob that does not have its hash {blob_hash}")
        return content


def _largest_blob(layout: Layout) -> int:
    """No number takes more than eight bytes."""
    return min(LARGEST_BLOB, 8 * sum(prod(tensor.shape) for tensor in layout.tensors))


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))

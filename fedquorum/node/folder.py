"""The run folder. It holds no usable key and no sample, so all of it can be handed to an auditor.

run.json              the format version, and whether the run was live or simulated
config.toml           the resolved config, without the folders of its paths
task.json             how the data was encoded
private.enc           of a local run: its keys and its user's config, encrypted
genesis.json          in format 1, also genesis-2.json... for each extension
ended.json            once the run has ended: whether it failed, and why
spent/                of a local run with a privacy budget: how much each device has spent
blobs/                the initial model and the frozen tensors
nodes/INDEX/          chain.sqlite, blobs/ and events.jsonl of each node that ran here
"""

import fcntl
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal

import msgspec

from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.config.loading import load_config, to_public_toml
from fedquorum.config.settings import Config
from fedquorum.errors import DamageError, InputError, RuleError, RunError
from fedquorum.files import write_durably
from fedquorum.net.blobs import BlobFolder
from fedquorum.node.validator.recovery import mark_first_start

FORMAT = 2
UNFINISHED = ".being-created"
LOCK_SECONDS = 2.0
LARGEST_DOCUMENT = 1 << 24


class Manifest(msgspec.Struct, frozen=True):
    format: int
    mode: Literal["live", "simulated"]
    pruned_through: int = 0
    """The updates of the rounds up to this one were dropped on request."""


@dataclass(frozen=True)
class NodeFolder:
    path: Path

    @property
    def index(self) -> int:
        return int(self.path.name)

    @property
    def chain(self) -> Path:
        return self.path / "chain.sqlite"

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def blobs(self) -> BlobFolder:
        return BlobFolder(self.path / "blobs")


class RunFolder:
    def __init__(self, path: Path) -> None:
        """Open an existing run, or raise `InputError`."""
        self.path = path
        self.blobs = BlobFolder(path / "blobs")
        if not path.is_dir():
            raise InputError(f"{path} is no folder")
        if not (path / "run.json").exists():
            raise InputError(f"{path} holds no fedquorum run: it has no run.json")
        try:
            self.manifest = msgspec.json.decode(read_bounded(path / "run.json"), type=Manifest)
            self.written = (path / "run.json").stat().st_ctime_ns
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OSError) as error:
            raise InputError(f"{path / 'run.json'} is damaged: {error}") from None
        if not 1 <= self.manifest.format <= FORMAT:
            raise InputError(
                f"{path} has format {self.manifest.format}, and this release reads 1 to {FORMAT}; "
                "upgrade fedquorum"
            )

    @classmethod
    def create(
        cls,
        path: Path,
        mode: Literal["live", "simulated"],
        config: Config,
        spec: ChainSpec,
        blobs: Iterable[bytes],
        description: Any,
        first_voters: Iterable[int] = (),
        files: Mapping[str, bytes] | None = None,
    ) -> RunFolder:
        """Fill a folder that the caller has locked. `first_voters` have never voted in this run."""
        check_unused(path)
        (path / UNFINISHED).touch()
        (path / "nodes").mkdir(exist_ok=True)
        for index in first_voters:
            folder = NodeFolder(path / "nodes" / str(index))
            folder.path.mkdir(exist_ok=True)
            with Store(folder.chain) as store:
                mark_first_start(store)
        write_durably(path / "config.toml", to_public_toml(config).encode())
        write_durably(path / "task.json", as_json(description))
        write_durably(_genesis_path(path, 1), spec.documents[0])
        for name, content in (files or {}).items():
            write_durably(path / name, content)
        for blob in blobs:
            BlobFolder(path / "blobs").put(blob)
        # Last, so that a folder with a manifest is complete.
        write_durably(path / "run.json", as_json(Manifest(FORMAT, mode)))
        (path / UNFINISHED).unlink()
        return cls(path)

    @cached_property
    def spec(self) -> ChainSpec:
        """The latest epoch that a chain here has reached. `follow` looks again."""
        return self._latest(read_spec(self.path))

    def follow(self) -> None:
        self.spec = self._latest(self.spec)

    def _latest(self, spec: ChainSpec) -> ChainSpec:
        here = {int(path.name) for path in self.path.glob("nodes/[0-9]*") if path.name.isdecimal()}
        # A party's folder holds its own chain only, which may be a device's or a newcomer's.
        chosen = here.intersection(spec.validators) or here
        while chosen:
            for folder in map(self.node, sorted(chosen)):
                with suppress(InputError), Store(folder.chain, read_only=True) as store:
                    spec = max(spec, store.epoch(spec), key=lambda each: each.first_height)
            here = here - chosen
            chosen = here.intersection(spec.validators)
        return spec

    def config(self) -> Config:
        """The saved config. It can name Python files: only the user's own config may run them."""
        return load_config(self.path / "config.toml")

    def description(self) -> Any:
        """How the data was encoded."""
        try:
            return msgspec.json.decode(read_bounded(self.path / "task.json"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{self.path / 'task.json'} is damaged: {error}") from None

    def check_present(self) -> None:
        """Nodes that lose their folder can miss every blob, and would then only wait."""
        if not self.path.is_dir():
            raise RunError(f"{self.path} was moved or deleted while the run was going")

    def save_config(self, config: Config) -> None:
        write_durably(self.path / "config.toml", to_public_toml(config).encode())

    def save_manifest(self, manifest: Manifest) -> None:
        write_durably(self.path / "run.json", as_json(manifest))
        self.manifest = manifest

    def upgrade(self) -> None:
        """Call it before a block is added, so that an earlier release says what it lacks."""
        if self.manifest.format < FORMAT:
            self.save_manifest(msgspec.structs.replace(self.manifest, format=FORMAT))

    def extend(self, spec: ChainSpec) -> None:
        """Take one more of the geneses with which a run of format 1 was extended."""
        write_durably(_genesis_path(self.path, len(spec.documents)), spec.documents[-1])
        self.spec = spec

    def node(self, index: int) -> NodeFolder:
        return NodeFolder(self.path / "nodes" / str(index))

    def nodes(self) -> list[NodeFolder]:
        """The nodes that have a folder here, in member order."""
        folders = map(self.node, range(len(self.spec.genesis.members)))
        return [folder for folder in folders if folder.path.is_dir()]

    def validators(self) -> list[NodeFolder]:
        """The validators whose chain is here. A simulated run has one, for all its members."""
        ever = sorted({each for epoch in self.spec.epochs() for each in epoch.validators})
        if self.manifest.mode == "simulated":
            return [folder for folder in [self.node(0)] if folder.chain.exists()]
        return [
            each for each in map(self.node, ever) if each.chain.exists() and self._validates(each)
        ]

    def _validates(self, folder: NodeFolder) -> bool:
        """At its last block, as one that was removed does, and one that was demoted does not."""
        if not self.spec.amendments:
            return True
        try:
            with Store(folder.chain, read_only=True) as store:
                return folder.index in self.spec.at(store.height).validators
        except DamageError:
            return folder.index in self.spec.validators

    def longest_chain(self) -> Store:
        """The validator's copy that has come furthest, read-only. The caller closes it."""
        return Store(self.read(lambda store: store.path), read_only=True)

    def read[Result](self, reader: Callable[[Store], Result]) -> Result:
        """What `reader` makes of the furthest validator's copy in which it meets no damage."""
        heights, damage = {}, []
        for folder in self.validators():
            try:
                with Store(folder.chain, read_only=True) as store:
                    heights[folder.chain] = head.height if (head := store.head()) else 0
            except DamageError as error:
                damage.append(error)
        for path in sorted(heights, key=heights.__getitem__, reverse=True):
            try:
                with Store(path, read_only=True) as store:
                    result = reader(store)
            except DamageError as error:
                damage.append(error)
            else:
                _note_passed_over(damage, path)
                return result
        raise damage[0] if damage else InputError(f"{self.path} holds no validator's chain")

    def head(self) -> Ledger:
        """Where the furthest validator's chain stands. Its store is closed."""
        return self.read(partial(Ledger, self.spec))

    def find_blob(self, blob_hash: str) -> bytes | None:
        """A blob from any whole copy here. `RunError` if there are only damaged ones."""
        damage: list[RunError] = []
        for blobs in (self.blobs, *(folder.blobs for folder in self.validators())):
            try:
                if blob_hash in blobs:
                    blob = blobs.get(blob_hash)
                    _note_passed_over(damage, blobs.file(blob_hash))
                    return blob
            except RunError as error:
                damage.append(error)
        if damage:
            raise damage[0]
        return None


def _note_passed_over(damage: Iterable[Exception], whole: Path) -> None:
    for error in damage:
        logging.getLogger("fedquorum").warning("%s; reading %s instead", error, whole)


def read_spec(path: Path) -> ChainSpec:
    extensions = takewhile(Path.exists, (_genesis_path(path, era) for era in count(2)))
    try:
        return ChainSpec([read_bounded(file) for file in (_genesis_path(path, 1), *extensions)])
    except RuleError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def fresh_path() -> Path:
    return Path("runs", f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(2)}")


def check_unused(path: Path) -> None:
    """Raise `InputError` unless a new run can go to `path` without overwriting anything."""
    if (path / "run.json").exists():
        raise InputError(f"{path} already holds a run; add --resume, or choose another --out")
    if (path / UNFINISHED).exists():
        return
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is no empty folder; choose another --out")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it until this process and its children end."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot create the run folder {path}: {error.strerror}") from None
    try:
        # The nodes of a run that was just killed may need a moment to go.
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise InputError(f"{path} is in use by a run that is still going")
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _genesis_path(path: Path, era: int) -> Path:
    return path / ("genesis.json" if era == 1 else f"genesis-{era}.json")


def as_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def read_bounded(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_DOCUMENT + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_DOCUMENT:
        raise InputError(f"{path} is larger than the limit of {LARGEST_DOCUMENT} bytes")
    return content

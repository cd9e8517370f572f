"""The genesis folder, which every party gets a copy of. It holds no key, sample or code.

genesis.json        the members, their certificates and brokers, and the agreed settings
task.json           how all encode their data
blobs/              the initial model and the frozen tensors
mosquitto/          for validators with an external broker
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedquorum.chain.spec import ChainSpec, genesis_document
from fedquorum.deploy.documents import digest_of, read_document
from fedquorum.deploy.mosquitto import check_mosquitto_files, mosquitto_files
from fedquorum.errors import InputError, RuleError, RunError
from fedquorum.files import write_durably
from fedquorum.learning.description import Description
from fedquorum.net.blobs import BlobFolder
from fedquorum.net.tls import certificate_in
from fedquorum.node.folder import UNFINISHED, as_json, check_unused, locked, read_spec
from fedquorum.protocol.genesis import Genesis, Hosts


@dataclass(frozen=True)
class GenesisFolder:
    """All of it is checked against the genesis, so the one hash vouches for the folder."""

    spec: ChainSpec
    hosts: Hosts
    description: Description
    blobs: tuple[bytes, ...]


def write_genesis(
    path: Path, genesis: Genesis, description: Description, blobs: Iterable[bytes]
) -> ChainSpec:
    """A folder that holds the same genesis already is kept, and so is its hash."""
    assert genesis.hosts
    with locked(path):
        if (path / "genesis.json").exists():
            spec = read_genesis(path).spec
            first = spec.genesis
            if structs.replace(genesis, created=first.created) != first:
                raise InputError(
                    f"{path} holds another genesis; remove it, or choose another --out"
                )
            return spec
        check_unused(path)
        (path / UNFINISHED).touch()
        for blob in blobs:
            BlobFolder(path / "blobs").put(blob)
        document = genesis_document(genesis)
        for name, content in mosquitto_files(ChainSpec([document]), genesis.hosts).items():
            (path / name).parent.mkdir(exist_ok=True)
            write_durably(path / name, content)
        write_durably(path / "task.json", as_json(description))
        # Last, so that a folder with a genesis is complete.
        write_durably(path / "genesis.json", document)
        (path / UNFINISHED).unlink()
    return read_spec(path)


def read_genesis(path: Path, pinned: str | None = None) -> GenesisFolder:
    if not (path / "genesis.json").exists():
        raise InputError(f"{path} holds no genesis.json; copy the genesis folder, or set --genesis")
    spec = read_spec(path)
    if pinned is not None and spec.hash != pinned.strip().lower().removeprefix("0x"):
        raise InputError(f"the genesis in {path} has the hash {spec.hash}, not {pinned}")
    genesis = spec.genesis
    if not (hosts := genesis.hosts):
        raise InputError(f"{path} is a run on one machine; make a genesis with `fedquorum genesis`")
    description = read_document(path / "task.json", Description)
    try:
        for member, certificate in zip(genesis.members, hosts.certificates, strict=True):
            if certificate_in(certificate.encode(), member.address) != certificate:
                raise RuleError(f"the certificate of {member.name} is padded")
        if digest_of(description) != hosts.description:
            raise RuleError("task.json is not the one that the genesis names")
        check_mosquitto_files(path, spec, hosts)
        named = filter(None, (genesis.start.model, genesis.frozen))
        blobs = tuple(map(BlobFolder(path / "blobs").get, named))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, RuleError, RunError) as error:
        raise InputError(f"the genesis folder {path} cannot be used: {error}") from None
    return GenesisFolder(spec, hosts, description, blobs)

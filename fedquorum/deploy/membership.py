"""From a genesis folder to a party's own run folder, whether new or resumed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import contracts_of
from fedquorum.deploy.agreement import own_config
from fedquorum.deploy.declarations import parts_file
from fedquorum.deploy.genesis_folder import GenesisFolder, read_genesis
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.local.setup import Ready
from fedquorum.deploy.repair import repair
from fedquorum.deploy.same_data import fingerprints_of
from fedquorum.errors import InputError
from fedquorum.learning.learner import check_learning
from fedquorum.learning.state import layout_of
from fedquorum.learning.task import Task, load_task
from fedquorum.node.folder import NodeFolder, RunFolder, check_unused, locked
from fedquorum.protocol.genesis import Hosts
from fedquorum.protocol.strategy import load_strategy


@dataclass(frozen=True)
class Membership(Ready):
    keys: KeyFolder
    hosts: Hosts

    @property
    def signer(self) -> Signer:
        return Signer(self.run.spec, self.keys.key)

    @property
    def name(self) -> str:
        return self.run.spec.name(self.signer.index)

    @property
    def validates(self) -> bool:
        return self.signer.index in self.run.spec.validators

    @property
    def folder(self) -> NodeFolder:
        return self.run.node(self.signer.index)

    def open_chain(self) -> Store:
        return Store(self.folder.chain, read_only=True)


@contextmanager
def taken_up(
    genesis: Path,
    pinned: str | None,
    keys: Path,
    out: Path,
    config_path: Path | None,
    overrides: Mapping[str, Any],
) -> Iterator[Membership]:
    """Check all that can be checked before anything is written, and hold folder and key."""
    agreed, key_folder = read_genesis(genesis, pinned), KeyFolder(keys)
    spec, index = agreed.spec, _place_of(agreed, key_folder)
    if keys.resolve().is_relative_to(out.resolve()):
        raise InputError(f"the keys must not lie in {out}: a run folder is handed to auditors")
    if spec.genesis.contracts != contracts_of(spec.genesis.protocol).code_hash:
        raise InputError(f"{genesis} was made by a release of fedquorum with other contracts")
    if not (out / "run.json").exists():
        check_unused(out)
    elif RunFolder(out).spec.hash != spec.hash:
        raise InputError(f"{out} holds a run with another genesis; choose another --out")
    config = own_config(spec.genesis, config_path, overrides)
    strategy = load_strategy(spec.genesis, parts_file(config))
    task = load_task(config, msgspec.to_builtins(agreed.description), index)
    check_learning(config, task, strategy)
    _check_task(task, spec, index)
    with locked(out), locked(keys):
        key_folder.check_data(spec.hash, fingerprints_of(task, {index: spec.name(index)}))
        if (out / "run.json").exists():
            run = RunFolder(out)
            repair(run, agreed.blobs)
        else:
            run = RunFolder.create(out, "live", config, spec, agreed.blobs, task.description)
        _take_extensions(run, spec, config.rounds)
        member = Membership(config, task, strategy, run, key_folder, agreed.hosts)
        if others := [folder for folder in run.nodes() if folder.index != index]:
            raise InputError(f"{out} is {spec.name(others[0].index)}'s; choose another --out")
        member.folder.path.mkdir(parents=True, exist_ok=True)
        with Store(member.folder.chain) as store:
            if member.validates:
                key_folder.claim(spec.hash, store)
        run.save_config(config)
        run.upgrade()
        yield member


def _place_of(agreed: GenesisFolder, keys: KeyFolder) -> int:
    addresses = [member.address for member in agreed.spec.genesis.members]
    if keys.key.address not in addresses:
        raise InputError(f"the key in {keys.path} ({keys.key.address}) is no member's")
    index = addresses.index(keys.key.address)
    if agreed.hosts.certificates[index] != keys.certificate:
        raise InputError(f"the genesis names another TLS certificate than {keys.identity}")
    return index


def _check_task(task: Task, spec: ChainSpec, index: int) -> None:
    member, samples = spec.genesis.members[index], len(task.shard(index))
    if samples != member.samples:
        raise InputError(
            f"the data gives {member.name} {samples} samples, but the genesis says "
            f"{member.samples}; use the config and the data that keygen had"
        )
    if layout_of(task.build_model()) != spec.genesis.layout:
        raise InputError("the model is not that of the genesis; set task to your copy of its file")


def _take_extensions(run: RunFolder, offered: ChainSpec, rounds: int) -> None:
    """Take a format-1 genesis folder's extensions, as far as this party asks for their rounds.

    A party that lacks the last block cannot read what is signed under one otherwise.
    """
    for era in range(len(run.spec.documents), len(offered.documents)):
        if offered.hashes[:era] == run.spec.hashes and offered.eras[era].last_round <= rounds:
            run.extend(ChainSpec(offered.documents[: era + 1]))
    if rounds < (agreed := run.spec.genesis.rounds):
        raise InputError(f"rounds is {rounds}, but the run has {agreed}; it cannot get fewer")

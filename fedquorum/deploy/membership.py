"""From a genesis folder to a party's own run folder, whether new or resumed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.config.network import split_address
from fedquorum.config.settings import Config
from fedquorum.contracts.bindings import contracts_of
from fedquorum.deploy.agreement import own_config
from fedquorum.deploy.declarations import parts_file
from fedquorum.deploy.entering import enter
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
from fedquorum.node.privacy_budget import PrivacyBudget
from fedquorum.protocol.genesis import Hosts
from fedquorum.protocol.strategy import load_strategy


@dataclass(frozen=True)
class Membership(Ready):
    keys: KeyFolder
    index: int

    @cached_property
    def signer(self) -> Signer:
        return self.signer_of(self.index, self.keys.key)

    @property
    def hosts(self) -> Hosts:
        assert self.signer.spec.genesis.hosts
        return self.signer.spec.genesis.hosts

    @property
    def name(self) -> str:
        return self.run.spec.name(self.index)

    @property
    def validates(self) -> bool:
        return self.index in self.signer.spec.validators

    def own_budget(self) -> PrivacyBudget | None:
        return self.budget(self.index, self.keys.path / f"{self.run.spec.hash}.spent")

    def in_present_epoch(self) -> Membership:
        """As its chain has it now, and ready to vote if it validates."""
        self.run.follow()
        member = replace(self)
        if member.validates:
            with Store(self.folder.chain) as store:
                self.keys.claim(self.run.spec.hash, store)
        return member

    @property
    def folder(self) -> NodeFolder:
        return self.run.node(self.index)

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
    peer: str | None = None,
    say: Callable[[str], None] = print,
) -> Iterator[Membership]:
    """Check all that can be checked before anything is written, and hold folder and key."""
    agreed, key_folder = read_genesis(genesis, pinned), KeyFolder(keys)
    spec = agreed.spec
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
    if peer:
        with locked(out), locked(keys):
            _enter(agreed, config, key_folder, out, peer, say)
    known = RunFolder(out).spec if (out / "run.json").exists() else spec
    index = _id_of(known, key_folder)
    task = task_of(agreed, config, index)
    check_learning(config, task, strategy)
    if (samples := len(task.shard(index))) != (declared := known.genesis.members[index].samples):
        raise InputError(
            f"the data gives {known.name(index)} {samples} samples, but the genesis says "
            f"{declared}; use the config and the data that keygen had"
        )
    with locked(out), locked(keys):
        key_folder.check_data(spec.hash, fingerprints_of(task, {index: known.name(index)}))
        run = _run_folder(agreed, config, out)
        repair(run, agreed.blobs)
        _take_extensions(run, spec, config.rounds)
        if others := [folder for folder in run.nodes() if folder.index != index]:
            raise InputError(f"{out} is {known.name(others[0].index)}'s; choose another --out")
        member = Membership(config, task, strategy, run, key_folder, index).in_present_epoch()
        member.own_budget()
        run.save_config(config)
        run.upgrade()
        yield member


def task_of(agreed: GenesisFolder, config: Config, member: int) -> Task:
    """Where the config splits one source among the founders, a newcomer gets the first part."""
    place = member if member < config.nodes else 0
    task = load_task(config, msgspec.to_builtins(agreed.description), place)
    if layout_of(task.build_model()) != agreed.spec.genesis.layout:
        raise InputError("the model is not that of the genesis; set task to your copy of its file")
    return replace(
        task, shards={member: task.shard(place)}, site_tests={member: task.site_tests[place]}
    )


def _run_folder(agreed: GenesisFolder, config: Config, out: Path) -> RunFolder:
    if (out / "run.json").exists():
        return RunFolder(out)
    return RunFolder.create(out, "live", config, agreed.spec, agreed.blobs, agreed.description)


def _enter(
    agreed: GenesisFolder,
    config: Config,
    keys: KeyFolder,
    out: Path,
    peer: str,
    say: Callable[[str], None],
) -> None:
    try:
        host, port = split_address(peer)
    except ValueError as error:
        raise InputError(f"--peer: {error}") from None
    run = _run_folder(agreed, config, out)
    repair(run, agreed.blobs)
    if run.spec.last_with(keys.key.address) not in (None, run.spec):
        raise InputError(f"the key in {keys.path} is no longer a member's")
    hosts = run.spec.genesis.hosts or agreed.hosts
    known = dict(zip(hosts.brokers, map(split_address, hosts.blob_services), strict=True))
    # A newcomer learns its id only from the chain.
    folder = next(iter(run.nodes()), NodeFolder(out / "nodes" / "newcomer"))
    index = enter(
        folder.chain,
        run.spec,
        keys.key,
        [known.get(peer, (host, port + 1))],
        keys.identity,
        lambda problem: say(f"Waiting for the validator at {peer}: {problem}"),
    )
    if not run.nodes():
        folder.path.rename(run.node(index).path)


def _id_of(known: ChainSpec, keys: KeyFolder) -> int:
    if not (epoch := known.last_with(keys.key.address)):
        raise InputError(
            f"the key in {keys.path} ({keys.key.address}) is no member's. "
            "If it is to join, add --peer HOST:PORT with the broker of any validator"
        )
    index, hosts = epoch.ids[keys.key.address], epoch.genesis.hosts
    if hosts and hosts.certificates[index] != keys.certificate:
        raise InputError(f"the genesis names another TLS certificate than {keys.identity}")
    return index


def _take_extensions(run: RunFolder, offered: ChainSpec, rounds: int) -> None:
    """Take a format-1 genesis folder's extensions, as far as this party asks for their rounds.

    A party that lacks the last block cannot read what is signed under one otherwise.
    """
    for era in range(len(run.spec.documents), len(offered.documents)):
        if offered.hashes[:era] == run.spec.hashes and offered.eras[era].last_round <= rounds:
            run.extend(ChainSpec(offered.documents[: era + 1]))
    if rounds < (agreed := run.spec.genesis.rounds):
        raise InputError(f"rounds is {rounds}, but the run has {agreed}; it cannot get fewer")

"""The genesis: all that members agree on before the first round, and all that an auditor trusts."""

from typing import Annotated

from msgspec import Meta, Struct

from fedquorum.config.data import Model
from fedquorum.config.network import MOST_VALIDATORS, Network, Resources, split_address
from fedquorum.config.privacy import Privacy
from fedquorum.config.rules import Parts, Rules
from fedquorum.config.section import MOST_DEVICES
from fedquorum.config.settings import Name
from fedquorum.config.training import Training
from fedquorum.protocol.constants import Constants
from fedquorum.protocol.encoding import Address, Hash, Natural
from fedquorum.protocol.records import RoundState
from fedquorum.protocol.weights import Layout

NO_ADDRESS = "0x" + "0" * 40
FIRST_UNPRIVILEGED_PORT, LAST_PORT = 1024, 65535


class Member(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Natural
    """Given out in turn from 0. It never changes, and is never given again."""
    name: Name
    address: Address
    samples: Natural
    """The size of its shard, as it declares it."""
    grade: Natural
    """How close its data is to everyone's, out of ONE; ONE where the strategy does not grade."""
    first_round: Natural = 1
    """0 while the id is only kept free, for a node that an experiment lets join later."""
    last_round: Natural | None = None
    changed: Natural = 0
    """The round from which its latest change is in force."""
    former_keys: tuple[Address, ...] = ()

    def belongs_in(self, round_number: int) -> bool:
        return 0 < self.first_round <= round_number <= (self.last_round or round_number)

    @property
    def is_present(self) -> bool:
        return bool(self.first_round) and self.last_round is None


class Hosts(Struct, frozen=True, forbid_unknown_fields=True):
    """What parties on separate hosts agree on besides."""

    brokers: tuple[str, ...]
    """Each validator's, in their order, as HOST:PORT."""
    certificates: tuple[str, ...]
    """Each member's TLS certificate, as PEM. Nobody vouches for them but the genesis."""
    description: Hash
    """Of the description by which all encode their data."""
    model: Model
    network: Network

    def __post_init__(self) -> None:
        if len(set(map(split_address, self.brokers))) < len(self.brokers):
            raise ValueError("two validators have the same broker")

    @property
    def blob_services(self) -> list[str]:
        """Each is on the next port after its broker's that the genesis leaves free on that host."""
        taken, services = set(map(split_address, self.brokers)), []
        for address in self.brokers:
            host, port = split_address(address)
            while (host, port) in taken:
                port = port + 1 if port < LAST_PORT else FIRST_UNPRIVILEGED_PORT
            taken.add((host, port))
            services.append(f"{address.rpartition(':')[0]}:{port}")
        return services


class Genesis(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`amendments.amended` gives it with the members of a later round."""

    protocol: Natural
    """The version of the rules under which the run began."""
    created: Annotated[int, Meta(ge=0, lt=2**40)]
    """Unix time in seconds."""
    members: Annotated[tuple[Member, ...], Meta(min_length=1, max_length=MOST_DEVICES)]
    validators: Annotated[tuple[Natural, ...], Meta(min_length=1, max_length=MOST_VALIDATORS)]
    """Their ids, in ascending order."""
    rounds: Natural
    """The number of the last round, until an amendment changes it."""
    seed: Natural
    strategy: str
    parts: Parts
    """Every part by name, so that a later change of a preset leaves this run as it is."""
    parts_code: Hash | None
    """The hash of the user's file of parts, if there is one."""
    rules: Rules
    constants: Constants
    training: Training
    resources: Resources
    layout: Layout
    frozen: Hash | None
    """The blob of tensors that are never trained or sent, if there are any."""
    contracts: Hash
    """Of the compiled code of all contracts."""
    start: RoundState
    hosts: Hosts | None = None
    privacy: Privacy | None = None
    """With its `epsilon` and `rounds` set."""
    invites_all: bool = False
    """Whether `rules.invited` grows with the members."""

    def __post_init__(self) -> None:
        count, present = len(self.members), {each.id for each in self.members if each.is_present}
        keys = [
            k
            for each in self.members
            if each.first_round
            for k in (each.address, *each.former_keys)
        ]
        if [member.id for member in self.members] != list(range(count)):
            raise ValueError("the members are not listed by their ids, from 0 on")
        if list(self.validators) != sorted(present.intersection(self.validators)):
            raise ValueError("the validators are not members in the order of their ids")
        if len(set(keys)) < len(keys):
            raise ValueError("two members have the same key")
        if len({member.name for member in self.members}) < count:
            raise ValueError("two members have the same name")
        hosts = self.hosts
        if hosts and (
            len(hosts.brokers) != len(self.validators) or len(hosts.certificates) != count
        ):
            raise ValueError("the brokers or certificates do not fit the members")

    @property
    def present(self) -> list[int]:
        return [member.id for member in self.members if member.is_present]

    def check_first(self) -> None:
        """Raise `ValueError` unless a run can begin with it."""
        count, start = len(self.members), self.start
        if any(each.first_round > 1 or each.last_round or each.changed for each in self.members):
            raise ValueError("a member has changed before the first round")
        vectors = (start.ages, start.compute_shares, start.bandwidth_shares, *start.memory.values())
        if (
            any(len(vector) != count for vector in vectors)
            or max(start.invited, default=0) >= count
        ):
            raise ValueError("the first round's state does not fit the members")

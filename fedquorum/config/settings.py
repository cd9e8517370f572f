"""The whole config, and the checks that span its sections."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.attacks import Attack
from fedquorum.config.data import Data, Model
from fedquorum.config.network import (
    MOST_CHANGES_AT_ONCE,
    MOST_VALIDATORS,
    Fault,
    MemberChange,
    Network,
    Resources,
    least_kept,
)
from fedquorum.config.privacy import Privacy
from fedquorum.config.rules import Parts, Rules
from fedquorum.config.section import MOST_DEVICES, Section, about
from fedquorum.config.training import Training

Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,64}\Z")]

DEFAULT_VALIDATORS = 4
FAULTS_OF_ANY_NODE = {"crash", "restart", "wipe", "slow"}


class Config(Section, frozen=True):
    nodes: Annotated[int, Meta(ge=1, le=MOST_DEVICES), about("How many devices train.")] = 4
    rounds: Annotated[int, Meta(ge=1, le=10**6), about("How many rounds they train.")] = 10
    seed: Annotated[int, Meta(ge=0, lt=2**32), about("The source of all randomness.")] = 0
    strategy: Annotated[str, about("The preset of parts that runs the round.")] = "quorum"
    task: Annotated[str | None, about("A Python file with your own model and data.")] = None
    names: Annotated[tuple[Name, ...], about("A name for each node; `node-0`... if unset.")] = ()
    tracking: Annotated[
        Literal["none", "tensorboard", "mlflow"], about("Where else each round's figures go.")
    ] = "none"
    data: Data = Data()
    model: Model = Model()
    training: Training = Training()
    privacy: Privacy = Privacy()
    parts: Parts = Parts()
    rules: Rules = Rules()
    resources: Resources = Resources()
    network: Network = Network()
    attacks: tuple[Attack, ...] = ()
    faults: tuple[Fault, ...] = ()
    changes: tuple[MemberChange, ...] = ()

    @property
    def validators(self) -> int:
        """How many there are at the start."""
        return self.network.validators or min(DEFAULT_VALIDATORS, len(self.founders))

    @property
    def founders(self) -> list[int]:
        """The nodes that are members from the start."""
        later = {change.node for change in self.changes if change.kind == "join"}
        return [node for node in range(self.nodes) if node not in later]

    @property
    def all_validators(self) -> list[int]:
        """Those at the start, and then those that join."""
        return self.founders[: self.validators] + [c.node for c in self.changes if c.validator]

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(map(self.node_name, range(self.nodes)))

    def node_name(self, index: int) -> str:
        return self.names[index] if self.names else f"node-{index}"

    def __post_init__(self) -> None:
        if self.validators > len(self.founders):
            raise ValueError(
                f"network.validators is {self.validators}, but there are only "
                f"{len(self.founders)} nodes" + " at the start" * bool(self.changes)
            )
        for key, values, expected in (
            ("names", self.names, self.nodes),
            ("data.paths", self.data.paths, self.nodes),
            ("network.ports", self.network.ports, len(self.all_validators)),
            ("network.brokers", self.network.brokers, len(self.all_validators)),
        ):
            if values and not len(values) == len(set(values)) == expected:
                raise ValueError(f"{key} needs {expected} different entries, not {list(values)}")
        staged = [fault.node for fault in self.faults] + [change.node for change in self.changes]
        staged += [device for attack in self.attacks for device in attack.devices]
        if staged and max(staged) >= self.nodes:
            raise ValueError(
                f"a fault, attack or change names node {max(staged)}, "
                f"but the nodes are 0 to {self.nodes - 1}"
            )
        for fault in self.faults:
            if fault.kind not in FAULTS_OF_ANY_NODE and fault.node not in self.all_validators:
                raise ValueError(f"fault {fault.kind} needs a validator; node {fault.node} is none")
        self._check_changes()

    def _check_changes(self) -> None:
        members, ever = set(self.founders), set(self.founders)
        validators, counts = set(self.all_validators), Counter(c.round for c in self.changes)
        for number in sorted(counts):
            changes = [change for change in self.changes if change.round == number]
            if len({change.node for change in changes}) < len(changes):
                raise ValueError(f"two changes name the same node in round {number}")
            if len(changes) > MOST_CHANGES_AT_ONCE:
                raise ValueError(f"round {number} has more than {MOST_CHANGES_AT_ONCE} changes")
            before = members & validators
            for change in changes:
                if change.kind == "join" and change.node in ever:
                    raise ValueError(f"node {change.node} joins twice; who returns is a new node")
                if change.kind == "leave" and change.node not in members:
                    raise ValueError(f"node {change.node} leaves in round {number}, as no member")
                members ^= {change.node}
                ever.add(change.node)
            if not 0 < len(after := members & validators) <= MOST_VALIDATORS:
                raise ValueError(f"the changes leave {len(after)} validators in round {number}")
            if len(before & after) < least_kept(len(before), len(after)):
                raise ValueError(f"round {number} replaces too many validators at once")
        if not self.founders:
            raise ValueError("every node joins later, so nobody starts the run")

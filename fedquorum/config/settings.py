"""The whole config, and the checks that span its sections."""

from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.attacks import Attack
from fedquorum.config.data import Data, Model
from fedquorum.config.network import Fault, Network, Resources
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
    parts: Parts = Parts()
    rules: Rules = Rules()
    resources: Resources = Resources()
    network: Network = Network()
    attacks: tuple[Attack, ...] = ()
    faults: tuple[Fault, ...] = ()

    @property
    def validators(self) -> int:
        return self.network.validators or min(DEFAULT_VALIDATORS, self.nodes)

    @property
    def node_names(self) -> tuple[str, ...]:
        return self.names or tuple(f"node-{index}" for index in range(self.nodes))

    def __post_init__(self) -> None:
        if self.validators > self.nodes:
            raise ValueError(
                f"network.validators is {self.validators}, but there are only {self.nodes} nodes"
            )
        for key, values, expected in (
            ("names", self.names, self.nodes),
            ("data.paths", self.data.paths, self.nodes),
            ("network.ports", self.network.ports, self.validators),
            ("network.brokers", self.network.brokers, self.validators),
        ):
            if values and not len(values) == len(set(values)) == expected:
                raise ValueError(f"{key} needs {expected} different entries, not {list(values)}")
        staged = [fault.node for fault in self.faults]
        staged += [device for attack in self.attacks for device in attack.devices]
        if staged and max(staged) >= self.nodes:
            raise ValueError(
                f"a fault or attack names node {max(staged)}, "
                f"but the nodes are 0 to {self.nodes - 1}"
            )
        for fault in self.faults:
            if fault.kind not in FAULTS_OF_ANY_NODE and fault.node >= self.validators:
                raise ValueError(f"fault {fault.kind} needs a validator; node {fault.node} is none")

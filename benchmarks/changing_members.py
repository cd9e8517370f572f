"""A network replaces its validators while it trains, each party in a namespace. It needs root."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from measuring import FEDQUORUM, scratch
from namespaces import Link, address_of, inside, network

FOUNDERS = ["north", "east", "south", "west"]
SUCCESSORS = ["spring", "summer", "autumn", "winter"]
FOLDERS = [*FOUNDERS, *SUCCESSORS, "clinic", "laptop"]
CONFIG = f"names = {FOUNDERS}\nrounds = 150\n[resources]\ncompute_pool = 6000\n"
PATIENCE_SECONDS = 120


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the network did not get there in time")
        time.sleep(0.3)


def broker_of(party: str) -> str:
    return f"{address_of(FOLDERS.index(party))}:8883"


class Consortium:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.root, self.stack = root, stack
        self.nodes: dict[str, subprocess.Popen] = {}
        self.validators = list(FOUNDERS)
        for party in FOLDERS:
            (root / party).mkdir(parents=True)
        (root / "network.toml").write_text(CONFIG)
        for party in FOUNDERS:
            card = f"--card=../cards/{party}.card"
            self.call(
                party,
                "keygen",
                "../network.toml",
                f"--name={party}",
                f"--broker={broker_of(party)}",
                card,
            )
        founded = self.call(
            "north", "genesis", "../network.toml", "--cards=../cards", "--out=../genesis"
        )
        (self.hash,) = re.findall(r"Genesis (\w+)", founded)
        for party in FOLDERS:
            shutil.copytree(root / "genesis", root / party / "genesis")

    def call(self, party: str, *words: str) -> str:
        command = [*inside(FOLDERS.index(party)), *FEDQUORUM, *words]
        return subprocess.check_output(command, cwd=self.root / party, text=True)

    def start(self, party: str, *words: str) -> None:
        command = [*inside(FOLDERS.index(party)), *FEDQUORUM, "node", f"--hash={self.hash}", *words]
        with (self.root / party / "output").open("w") as output:
            node = subprocess.Popen(command, cwd=self.root / party, stdout=output)
        self.nodes[party] = self.stack.enter_context(node)
        self.stack.callback(node.kill)

    def output(self, party: str) -> str:
        return (self.root / party / "output").read_text()

    def arrive(self, party: str, name: str, *words: str) -> str:
        self.call(party, "keygen", "--genesis=genesis", f"--name={name}", "--card=own.card", *words)
        self.start(party, f"--peer={broker_of(self.validators[-1])}")
        wait_for(lambda: "Waiting for the validator" in self.output(party))
        return f"../{party}/own.card"

    def carry(self, *words: str) -> None:
        """The newest validators approve, and only as many as must."""
        proposer, *others = reversed(self.validators)
        proposed = self.call(proposer, "members", "propose", *words)
        ((number, change),) = re.findall(r"Proposal (\w+): (.*)", proposed)
        (needed,) = re.findall(r"1 of (\d+) approvals", proposed)
        for party in others[: int(needed) - 1]:
            wait_for(lambda: number in self.call(party, "members", "list"))  # noqa: B023
            self.call(party, "members", "approve", number)
        wait_for(lambda: change in self.output(proposer))
        print(
            *re.findall(rf"from round \d+, {re.escape(change)}", self.output(proposer)), flush=True
        )


def main() -> None:
    with scratch() as root, network([Link(100)] * len(FOLDERS)), ExitStack() as stack:
        consortium = Consortium(root.resolve(), stack)
        for party in FOUNDERS:
            consortium.start(party)
        for old, new in zip(FOUNDERS, SUCCESSORS, strict=True):
            consortium.carry("add", consortium.arrive(new, new, f"--broker={broker_of(new)}"))
            consortium.validators.append(new)
            wait_for(lambda: "This is" in consortium.output(new))  # noqa: B023
            consortium.carry("remove", old)
            consortium.validators.remove(old)
        consortium.carry("add", consortium.arrive("clinic", "clinic"))
        wait_for(lambda: "5 in" in consortium.output("clinic"))
        consortium.nodes.pop("clinic").kill()
        consortium.carry("key", consortium.arrive("laptop", "clinic"))
        if failed := [party for party, node in consortium.nodes.items() if node.wait()]:
            raise SystemExit(f"the nodes of {failed} failed")
        print(consortium.call("winter", "members", "list"))
        found = json.loads(
            consortium.call(
                "winter", "audit", "run", f"--genesis={consortium.hash}", "--format=json"
            )
        )
        rows = json.loads(consortium.call("winter", "history", "run", "--format=json"))
        missed = [(row["round"], row["device"]) for row in rows if row["standing"] == "missing"]
        print(f"{found['verdict']}: {found['rounds']} rounds. Missing updates: {missed}")


if __name__ == "__main__":
    main()

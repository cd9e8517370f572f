"""A round beside Flower's, with each process behind a link of 20 Mbit/s. It needs root."""

import json
import math
import subprocess
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from measuring import FEDQUORUM, JOB, flags, peer_command, print_row, scratch, watch
from namespaces import Link, address_of, bytes_carried, inside, network

from fedquorum.api.hosts import genesis, keygen
from fedquorum.node.folder import RunFolder

NODES, VALIDATORS = 10, 4
HIDDEN = 1400
MODEL = 4 * (795 * HIDDEN + 10)
FAST = [Link(20)] * NODES
CASES = {
    "default": (FAST, {"rounds": 5}),
    "exact": (FAST, {"rounds": 4, "rules.compression": "none"}),
    "slow-device": ([*FAST[1:], Link(2, 0.1)], {"rounds": 5}),
}


@contextmanager
def running(commands: Sequence[Sequence[object]]) -> Iterator[list[subprocess.Popen]]:
    with ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def flower_round(job: dict) -> dict[str, float]:
    peer = [*peer_command("flower"), json.dumps(job | {"rounds": 3}), f"{address_of(NODES)}:8080"]
    clients = [[*inside(device), *peer, device] for device in range(NODES)]
    with network([*FAST, FAST[0]]), running(clients):
        seconds = watch([*inside(NODES), *peer]).round_seconds(1, 3)
        return {
            "round, s": seconds,
            "a client's bytes over the least": max(bytes_carried(0)) / 3 / MODEL,
        }


def excess_bytes(update: int, rounds: int) -> list[float]:
    """Of each link, over the blobs that it must carry. The last device's come last.

    A device's change or model is as large as an update. Any validator may pass an update on, so
    what they send counts together.
    """
    sent, received = zip(*map(bytes_carried, range(NODES)), strict=True)
    validators = [each / (NODES - 1) for each in received[:VALIDATORS]]
    validators.append(sum(sent[:VALIDATORS]) / (NODES * (VALIDATORS - 1) + NODES - VALIDATORS))
    devices = map(max, sent[VALIDATORS:], received[VALIDATORS:], strict=True)
    return [each / update / rounds for each in (*validators, *devices)]


def our_round(job: dict, links: Sequence[Link]) -> dict[str, float]:
    job = job | {"strategy": "quorum", "network.startup": 120}
    with scratch() as root:
        for host in range(NODES):
            broker = f"{address_of(host)}:8883" if host < VALIDATORS else None
            card = root / "cards" / f"{host}.card"
            keygen(JOB, job, f"node-{host}", broker, root / f"keys-{host}", card, None)
        genesis(JOB, job, root / "cards", root / "genesis")
        node = *FEDQUORUM, "node", JOB, *flags(job), "--genesis", root / "genesis"
        first, *others = (
            [*inside(host), *node, "--keys", root / f"keys-{host}", "--out", root / f"run-{host}"]
            for host in range(NODES)
        )
        with network(links), running(others) as processes:
            watched = watch(first)
            if any(process.wait() for process in processes):
                raise SystemExit("a node failed")
            run = RunFolder(root / "run-0")
            excess = excess_bytes(run.spec.sizes.update, job["rounds"])
        with run.longest_chain() as store:
            blocks = list(store.blocks())
    return {
        "round, s": watched.round_seconds(1, job["rounds"] - 1),
        "updates missed": sum(NODES - len(each.block.messages) for each in blocks[::2]),
        "view changes": sum(each.commits[0].view for each in blocks),
        "last device's bytes over the least": excess[-1],
        "any link's": max(excess),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument(
        "--cases", nargs="+", choices=["flower", *CASES], default=["flower", *CASES]
    )
    parser.add_argument("--samples", type=int, default=3200, help="of all devices together")
    arguments = parser.parse_args()
    job = {
        "nodes": NODES,
        "model.hidden": HIDDEN,
        "data.path": arguments.mnist,
        "data.samples": arguments.samples,
    }
    flower = flower_round(job) if "flower" in arguments.cases else {"round, s": math.nan}
    print_row("Flower", *(f"{key}: {value:.4g}" for key, value in flower.items()))
    for name, (links, settings) in CASES.items():
        if name in arguments.cases:
            figures = our_round(job | settings, links)
            figures["times Flower's"] = figures["round, s"] / flower["round, s"]
            print_row(name, *(f"{key}: {value:.4g}" for key, value in figures.items()))


if __name__ == "__main__":
    main()

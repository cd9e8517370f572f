"""Time, memory and traffic against the size of the network."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from measuring import FEDQUORUM, JOB, flags, print_row, scratch, watch

from fedquorum.node.folder import RunFolder
from fedquorum.sim.compare.sweep import round_cost

ROUNDS = 5
NETWORKS = ((10, 4), (20, 4), (50, 4), (250, 4), (10, 10), (30, 7), (20, 16))
SIMULATED, INVITED = (100, 1000, 10_000), 100


def measure(command: str, mnist: str, settings: dict[str, object]) -> dict[str, object]:
    """One run of the job with `quorum`. The first round and the last are not timed."""
    with scratch() as run:
        job = [JOB, f"--set=data.path={mnist}", "--set=strategy=quorum", f"--rounds={ROUNDS}"]
        watched = watch([*FEDQUORUM, command, *job, *flags(settings), "--out", run], (ROUNDS - 1,))
        cost = round_cost(RunFolder(run)) | {"update_bytes": RunFolder(run).spec.sizes.update}
    cost |= {"round": watched.round_seconds(1, ROUNDS - 1), "memory": watched.memory[ROUNDS - 1]}
    return {"command": command, **settings, **cost}


def series(name: str) -> Iterator[tuple[str, dict[str, object]]]:
    if name == "networks":
        yield from (("run", {"nodes": n, "network.validators": v}) for n, v in NETWORKS)
    else:
        # Each device has six images, so that a round's training is the same at every size.
        for nodes in SIMULATED:
            yield "simulate", {"nodes": nodes, "rules.invited": INVITED, "data.samples": 6 * nodes}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("series", choices=("networks", "simulated"))
    parser.add_argument("--to", type=Path, help="also save every figure, as JSON")
    arguments = parser.parse_args()
    print_row(
        *("devices", "validators", "round, s", "consensus, s", "view changes"),
        *("memory, GB", "messages", "MB sent", "gas"),
    )
    runs = []
    for command, settings in series(arguments.series):
        runs.append(run := measure(command, arguments.mnist, settings))
        print_row(
            run["nodes"],
            run.get("network.validators", 4),
            *(f"{run[name]:.2f}" for name in ("round", "consensus_seconds")),
            f"{run['view_changes']:g}",
            f"{run['memory'] / 1e9:.2f}",
            f"{run['messages']:,.0f}",
            f"{run['bytes'] / 1e6:.1f}",
            f"{run['gas']:,.0f}",
        )
    if arguments.to:
        arguments.to.write_text(json.dumps(runs, indent=2))


if __name__ == "__main__":
    main()

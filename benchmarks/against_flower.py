"""Rounds, start-up and memory beside Flower's, and the audit beside the run that it checks."""

import json
from argparse import ArgumentParser
from collections import defaultdict

from measuring import (
    FEDQUORUM,
    JOB,
    Watched,
    flags,
    peer_command,
    print_row,
    scratch,
    spread,
    watch,
)

from fedquorum.node.folder import RunFolder
from fedquorum.sim.compare.sweep import round_cost

JOBS = {
    "mnist": {"nodes": 10, "rounds": 28},
    # Few samples, or training so wide a model would take minutes a round.
    "45mb": {"nodes": 4, "rounds": 7, "data.samples": 1280, "model.hidden": 14_100},
}
ENTRANTS = (("run", "fedavg"), ("run", "quorum"), ("simulate", "fedavg"))


def figures_of(watched: Watched) -> dict[str, float]:
    """The first two rounds and the last are not timed."""
    last = max(watched.ends)
    return {
        "round, s": watched.round_seconds(2, last - 1),
        "launch to round 1, s": watched.ends[1],
        "launch to 95%, s": watched.seconds_to(95),
        "memory, GB": max(watched.memory.values()) / 1e9,
        "accuracy, %": watched.accuracies[last],
    }


def ours(command: str, strategy: str, job: dict) -> dict[str, float]:
    with scratch() as run:
        words = [command, JOB, *flags(job | {"strategy": strategy}), "--out", run]
        watched = watch([*FEDQUORUM, *words], (1, job["rounds"] - 1))
        figures = figures_of(watched)
        if command == "run":
            figures["consensus, % of the round"] = (
                100 * round_cost(RunFolder(run))["consensus_share"]
            )
            figures["run over audit"] = watched.seconds / watch([*FEDQUORUM, "audit", run]).seconds
        return figures


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("--job", choices=JOBS, default="mnist")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    job = JOBS[arguments.job] | {"data.path": arguments.mnist}
    values, ratios = defaultdict(list), defaultdict(list)
    for _ in range(arguments.repeats):
        peer = [*peer_command("flower"), json.dumps(job)]
        flower = figures_of(watch(peer, (1, job["rounds"] - 1)))
        for name, value in flower.items():
            values[name, "Flower"].append(value)
        for entrant in ENTRANTS:
            for name, value in ours(*entrant, job).items():
                values[name, " ".join(entrant)].append(value)
                if name in flower:
                    ratios[name, " ".join(entrant)].append(value / flower[name])
    print_row("figure", "of", "median (range)", "times Flower's")
    for key in sorted(values):
        print_row(*key, spread(values[key]), spread(ratios[key]) if key in ratios else "")


if __name__ == "__main__":
    main()

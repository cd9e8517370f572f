"""Rounds, start-up and memory beside Flower's, and the audit beside the run that it checks."""

from argparse import ArgumentParser
from collections import defaultdict

from measuring import FEDQUORUM, JOB, Watched, peer_command, print_row, scratch, spread, watch

from fedquorum.node.folder import RunFolder
from fedquorum.sim.compare.sweep import round_cost

ROUNDS = 25
TIMED, MEMORY_AFTER = (2, 22), (1, 22)


def figures_of(watched: Watched) -> dict[str, float]:
    return {
        "round, s": watched.round_seconds(*TIMED),
        "launch to round 1, s": watched.ends[1],
        "memory, GB": max(watched.memory.values()) / 1e9,
        "accuracy, %": watched.accuracy,
    }


def ours(command: str, strategy: str, mnist: str) -> dict[str, float]:
    with scratch() as run:
        settings = f"--set=data.path={mnist}", f"--set=strategy={strategy}", f"--rounds={ROUNDS}"
        watched = watch([*FEDQUORUM, command, JOB, *settings, "--out", run], MEMORY_AFTER)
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
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    peer = [*peer_command("flower"), arguments.mnist, ROUNDS]
    values, ratios = defaultdict(list), defaultdict(list)
    for _ in range(arguments.repeats):
        flower = figures_of(watch(peer, MEMORY_AFTER))
        for name, value in flower.items():
            values[name, "Flower"].append(value)
        for entrant in (("run", "fedavg"), ("run", "quorum"), ("simulate", "fedavg")):
            for name, value in ours(*entrant, arguments.mnist).items():
                values[name, " ".join(entrant)].append(value)
                if name in flower:
                    ratios[name, " ".join(entrant)].append(value / flower[name])
    print_row("figure", "of", "median (range)", "times Flower's")
    for key in sorted(values):
        print_row(*key, spread(values[key]), spread(ratios[key]) if key in ratios else "")


if __name__ == "__main__":
    main()

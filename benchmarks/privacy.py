"""What a privacy budget costs in accuracy and time, and whether the scores still work."""

import json
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean

from measuring import FEDQUORUM, flags, peer_command, print_row, scratch, watch

from fedquorum.config.loading import load_config
from fedquorum.sim.compare.grid import Cell
from fedquorum.sim.compare.result import play_cell
from fedquorum.sim.workers import Workers, fork_pool

HEART = Path(__file__).with_name("strategies") / "heart.toml"
FIRST_SEED = 9201
NOISE = [{"kind": kind, "devices": [0]} for kind in ("gaussian", "match-length")]
SCENARIOS = {
    "honest, skewed": {"data.partition": "uneven-dirichlet", "data.alpha": 0.3},
    "3 flip labels": {"attacks": [{"kind": "flip-labels", "devices": [0, 1, 2]}]},
    "3 scale": {"attacks": [{"kind": "scale", "devices": [0, 1, 2]}]},
    "1 sends noise": {"attacks": NOISE},
}


def figures_of(job: tuple[Path | None, dict]) -> dict[str, float]:
    result = play_cell(Cell("quorum", "", load_config(*job), 10**6))
    earned = sum(each.contribution for each in result.devices if each.is_attacker)
    return result.figures | {"attacker_contribution": earned}


def table(rows: dict[str, tuple[Path | None, dict, int]], names: list[str]) -> None:
    print_row("", *names)
    with fork_pool(Workers.local().processes) as pool:
        started = {
            label: [
                pool.submit(figures_of, (file, settings | {"seed": FIRST_SEED + each}))
                for each in range(seeds)
            ]
            for label, (file, settings, seeds) in rows.items()
        }
        for label, runs in started.items():
            found = [each.result() for each in runs]
            print_row(
                label, *(f"{fmean(each.get(name) or 0 for each in found):.2%}" for name in names)
            )


def budget(epsilon: float | None) -> dict[str, float]:
    return {"privacy.epsilon": epsilon} if epsilon else {}


def against_flower(mnist: dict) -> None:
    job = mnist | {"rounds": 10} | budget(3)
    theirs = watch([*peer_command("flower"), json.dumps(job)])
    with scratch() as out:
        ours = watch([*FEDQUORUM, "run", *flags(job), "--out", out])
    best = max(theirs.accuracies.values())
    print_row("", "best accuracy", "seconds to Flower's best", "seconds in all")
    for name, each in (("Flower", theirs), ("fedquorum", ours)):
        print_row(
            name,
            max(each.accuracies.values()),
            f"{each.seconds_to(best):.1f}",
            f"{each.seconds:.1f}",
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("heart", type=Path, help="the folder of the four hospitals' files")
    parser.add_argument("tables", nargs="+", choices=("accuracy", "scoring", "flower"))
    arguments = parser.parse_args()
    mnist = {"nodes": 10, "data.name": "mnist", "data.path": arguments.mnist}
    heart = {"data.paths": sorted(map(str, arguments.heart.glob("processed.*.data")))}
    if "accuracy" in arguments.tables:
        rows = {f"MNIST, {each}": (None, mnist | budget(each), 2) for each in (1, 3, 8, None)}
        rows |= {f"heart, {each}": (HEART, heart | budget(each), 10) for each in (1, 3, 8, None)}
        table(rows, ["accuracy", "honest_left_out"])
    if "scoring" in arguments.tables:
        rows = {
            f"{name}, {each}": (None, mnist | budget(each) | more, 1)
            for name, more in SCENARIOS.items()
            for each in (3, None)
        }
        table(rows, ["accuracy", "honest_left_out", "attacker_contribution"])
    if "flower" in arguments.tables:
        against_flower(mnist)


if __name__ == "__main__":
    main()

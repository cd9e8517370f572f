"""Large networks and the disk, beside an earlier release in the same run."""

from argparse import ArgumentParser

from measuring import FEDQUORUM, JOB, flags, print_row, scratch, watch

CASES = {
    "100 devices": {"nodes": 100, "rounds": 6},
    "50 devices, 16 validators": {"nodes": 50, "network.validators": 16, "rounds": 5},
    "10 devices": {"nodes": 10, "rounds": 10},
}


def measure(python: list[str], settings: dict) -> tuple[float, float]:
    """A round's seconds, and the run's megabytes."""
    with scratch() as run:
        watched = watch([*python, *FEDQUORUM[1:], "run", JOB, *flags(settings), "--out", run])
        used = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
    return watched.round_seconds(1, settings["rounds"] - 1), used / 1e6


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("python", help="that of an environment with the earlier release")
    arguments = parser.parse_args()
    print_row("network", "round then, s", "now", "ratio", "disk then, MB", "now", "ratio")
    for name, case in CASES.items():
        settings = case | {"data.path": arguments.mnist, "strategy": "quorum"}
        pairs = zip(
            measure([arguments.python, "-P"], settings),
            measure(FEDQUORUM[:1], settings),
            strict=True,
        )
        print_row(name, *(f"{each:.3g}" for old, new in pairs for each in (old, new, new / old)))


if __name__ == "__main__":
    main()

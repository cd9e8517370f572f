"""Every command that reads a run, from the shell and from Python, on small and large runs."""

import os
import subprocess
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from measuring import FEDQUORUM, JOB, flags, print_row, scratch, timed, watch

import fedquorum

HEART = JOB.with_name("strategies") / "heart.toml"
LORA = JOB.parents[1] / "examples" / "lora_sentiment" / "fedquorum.toml"


def runs(mnist: str, heart: Path) -> dict[str, list[object]]:
    images = {"data.name": "mnist", "data.path": mnist, "model.name": "cnn", "training.steps": 5}
    hospitals = {"data.paths": sorted(map(str, heart.glob("processed.*.data")))}
    few_reviews = {"data.samples": 128, "data.validation": 16}
    return {
        "CNN, 3 rounds": ["run", "--rounds=3", *flags(images)],
        "LoRA, 2 rounds": ["run", LORA, "--rounds=2", *flags(few_reviews)],
        "table, 1,000 rounds": [
            "run",
            HEART,
            "--rounds=1000",
            *flags(hospitals | {"training.steps": 2}),
        ],
        "1,000 devices, 3 rounds": [
            *("simulate", JOB, "--nodes=1000", "--rounds=3"),
            *flags({"data.path": mnist, "strategy": "quorum"}),
        ],
    }


def time_readers(name: str, run: Path) -> None:
    model, page = run.with_name("model.safetensors"), run / "report.html"
    readers = {
        "history": ([], {}),
        "history --device": (["--device=2"], {"device": 2}),
        "contributions": ([], {}),
        "audit": ([], {}),
        "report": ([], {}),
        "export": (["--to", model], {"to": model}),
        "prune": ([], {}),
    }
    for reader, (words, named) in readers.items():
        command, seconds = reader.split()[0], []
        shell = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        for call in (
            partial(shell, [*FEDQUORUM, command, run, *words]),
            partial(getattr(fedquorum, command.replace("audit", "verify")), run, **named),
        ):
            seconds.append(f"{timed(call)[1]:.2f}")
            for made in (model, page):
                made.unlink(missing_ok=True)
        print_row(name, reader, *seconds)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("heart", type=Path, help="the folder of the four hospitals' files")
    parser.add_argument("reviews", help="the folder that holds pos and neg")
    arguments = parser.parse_args()
    os.environ["REVIEWS"] = arguments.reviews
    print_row("run", "command", "shell, s", "Python, s")
    for name, words in runs(arguments.mnist, arguments.heart).items():
        with scratch() as run:
            watched = watch([*FEDQUORUM, *words, "--out", run], (100, 990))
            print_row(name, words[0], f"{watched.seconds:.1f}", "")
            for last, memory in watched.memory.items():
                seconds = watched.round_seconds(last - 80, last - 1)
                print_row(
                    name, f"a round near {last}, with {memory / 1e9:.2f} GB", f"{seconds:.3f}", ""
                )
            time_readers(name, run)


if __name__ == "__main__":
    main()

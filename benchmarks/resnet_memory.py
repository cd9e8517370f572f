"""Memory over the rounds of four live nodes that train ResNet-18 on a folder of images."""

import sys
from statistics import median

from measuring import FEDQUORUM, print_row, scratch, watch

ROUNDS, STRETCH = 13, 4
SETTINGS = {
    "data.name": "image-folder",
    "data.validation": 32,
    "model.name": "resnet18",
    "training.steps": 1,
    "training.learning_rate": 0.01,
}


def main(images: str) -> None:
    words = [f"--set={key}={value}" for key, value in {**SETTINGS, "data.path": images}.items()]
    with scratch() as run:
        command = [*FEDQUORUM, "run", f"--rounds={ROUNDS}", *words, "--out", run]
        memory = watch(command, range(ROUNDS)).memory
    print_row("rounds", "least, GB", "median", "most")
    for first in range(1, ROUNDS, STRETCH):
        values = [memory[number] / 1e9 for number in range(first, first + STRETCH)]
        figures = (f"{summary(values):.2f}" for summary in (min, median, max))
        print_row(f"{first} to {first + STRETCH - 1}", *figures)


if __name__ == "__main__":
    main(*sys.argv[1:])

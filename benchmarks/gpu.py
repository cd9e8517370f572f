"""A live round on the GPU beside the same one on the CPU, for a small model and a large one."""

from argparse import ArgumentParser
from pathlib import Path

from measuring import FEDQUORUM, JOB, flags, print_row, scratch, watch

ROUNDS = 3


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("cifar", type=Path, help="a folder of images for each class")
    arguments = parser.parse_args()
    images = {"data.name": "image-folder", "data.path": arguments.cifar.resolve()}
    jobs = {
        "MLP": {"data.path": arguments.mnist.resolve()},
        "ResNet-18": images | {"model.name": "resnet18", "nodes": 4},
    }
    print_row("Model", "Device", "Launch to round 1, s", "Round, s", "Accuracy, %")
    for name, job in jobs.items():
        for device in ("cuda", "cpu"):
            words = flags(job | {"strategy": "quorum", "rounds": ROUNDS, "training.device": device})
            with scratch() as path:
                watched = watch([*FEDQUORUM, "run", JOB, *words, "--out", path])
            seconds = watched.ends[1], watched.round_seconds(1, ROUNDS)
            print_row(name, device, *(f"{s:.2f}" for s in seconds), watched.accuracies[ROUNDS])


if __name__ == "__main__":
    main()

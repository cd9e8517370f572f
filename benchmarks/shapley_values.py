"""Exact Shapley values: by accuracy beside pyDVL's, and by trajectory beside the Gram matrix."""

import json
import subprocess
from argparse import ArgumentParser
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from measuring import JOB, peer_command, print_row, scratch, spread, timed

from fedquorum.config.loading import load_config
from fedquorum.learning.batches import Schedule
from fedquorum.learning.local_training import LocalTraining
from fedquorum.learning.runner import ModelRunner
from fedquorum.learning.state import layout_of
from fedquorum.learning.task import load_task
from fedquorum.learning.valuation import shapley_values
from fedquorum.scoring.trajectory import gram, trajectory_values

RESNET_18 = 11_181_642


def first_round(mnist: str):
    config = load_config(JOB, {"data.path": mnist, "data.validation": 1000})
    task = load_task(config)
    model = task.build_model()
    runner, updates = ModelRunner(deepcopy(model), layout_of(model)), []
    start = runner.read()
    for device, shard in task.shards.items():
        schedule = Schedule.of(len(shard), config.training)
        LocalTraining(runner, task, config.training, shard, schedule, device).descend(start)
        updates.append(deepcopy(runner.model.state_dict()))
    return model, updates, *task.validation(0).batch(torch.arange(1000))


def by_accuracy(mnist: str, repeats: int) -> None:
    command = peer_command("pydvl")
    model, updates, inputs, targets = first_round(mnist)
    game = {"start": model.state_dict(), "updates": updates, "inputs": inputs, "targets": targets}
    with scratch() as file:
        torch.save(game, file)
        for caching in ("uncached", "cached"):
            pairs, difference = [], 0.0
            for _ in range(repeats):
                peer = json.loads(subprocess.check_output([*command, file, caching]))
                estimate, seconds = timed(partial(shapley_values, model, updates, inputs, targets))
                pairs.append((seconds, peer["seconds"]))
                difference = max(difference, abs(estimate.values - peer["values"]).max())
            ours, theirs = np.transpose(pairs)
            print_row(
                f"pyDVL, {caching}",
                spread(theirs),
                "ours",
                spread(ours),
                "ratio",
                spread(theirs / ours),
            )
            print_row("largest difference", f"{difference:.1e}")


def by_trajectory(repeats: int) -> None:
    vectors = list(np.random.default_rng(0).standard_normal((17, RESNET_18), np.float32))
    pairs = [
        (
            timed(lambda: gram(vectors))[1],
            timed(lambda: trajectory_values(gram(vectors), "mean", seed=0))[1],
        )
        for _ in range(repeats)
    ]
    matrix, values = np.transpose(pairs)
    print_row(
        "Gram matrix", spread(matrix), "values", spread(values), "ratio", spread(values / matrix)
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="the folder of MNIST")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    by_accuracy(arguments.mnist, arguments.repeats)
    by_trajectory(3 * arguments.repeats)

"""Processor time of local training, in this checkout and in another, measured in turn.

    python benchmarks/optimizers.py [OTHER_CHECKOUT]

The model is the 784-128-10 MLP, at batch 32. `object` is a task's own `torch.optim` optimiser, and
shows what the built-in step would cost if it used one too.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from measuring import print_row, spread

STEPS, REPEATS = 1000, 5


def serve() -> None:
    """Answer each line, which names an optimiser, with the seconds that its training took."""
    from dataclasses import replace
    from functools import partial

    import torch
    from torch import nn

    from fedquorum.config.loading import load_config
    from fedquorum.config.training import Training
    from fedquorum.learning.batches import Schedule
    from fedquorum.learning.local_training import LocalTraining
    from fedquorum.learning.runner import ModelRunner, pin_threads
    from fedquorum.learning.samples import Samples
    from fedquorum.learning.state import layout_of
    from fedquorum.learning.task import load_task

    pin_threads()
    task = load_task(load_config(None, {}))
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    runner = ModelRunner(model, layout_of(model))
    samples, start = Samples.of(torch.randn(3200, 784), torch.arange(3200) % 10), runner.read()
    for line in sys.stdin:
        name, steps = json.loads(line)
        kind, _, form = name.partition(" ")
        own = partial({"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[kind], lr=1e-4)
        chosen = replace(task, optimizer=own) if form else task
        training = Training(optimizer=kind, learning_rate=1e-4)
        began = time.process_time()
        LocalTraining(runner, chosen, training, samples, Schedule(3200, 32, steps), 0).descend(
            start
        )
        print(json.dumps([time.process_time() - began, time.process_time()]), flush=True)


def main() -> None:
    checkouts = [Path(__file__).parents[1], *map(Path, sys.argv[1:])]
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(checkout)},
        )
        for checkout in checkouts
    ]

    def ask(name: str, steps: int) -> list[list[float]]:
        answers = []
        for worker in workers:
            print(json.dumps([name, steps]), file=worker.stdin, flush=True)
            answers.append(json.loads(worker.stdout.readline()))
        return answers

    print_row("", *checkouts)
    for name in ("sgd", "adam", "sgd object", "adam object"):
        first = ask(name, 1)
        if name == "sgd":
            print_row("start-up, s", *(f"{total:.2f}" for _, total in first))
        print_row(f"{name}: first step, s", *(f"{seconds:.3f}" for seconds, _ in first))
        runs = [[1e6 * seconds / STEPS for seconds, _ in ask(name, STEPS)] for _ in range(REPEATS)]
        print_row(f"{name}: a step, µs", *map(spread, zip(*runs, strict=True)))
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()

"""A model of 500 MB on live nodes: leaders replaced, updates missed, and each node's memory."""

import time
from argparse import ArgumentParser
from collections import defaultdict
from contextlib import suppress
from threading import Event, Thread

import psutil
from measuring import FEDQUORUM, flags, print_row, scratch, watch

from fedquorum.node.events import EventReader, Span, Started
from fedquorum.node.folder import RunFolder

TASK = """
from torch import nn

def model():
    wide = nn.Linear(64, {width}), nn.ReLU(), nn.Linear({width}, {width}), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *wide, nn.Linear({width}, 10))
"""
SETTINGS = {
    "rounds": 3,
    "training.steps": 2,
    "training.learning_rate": 0.001,
    "data.validation": 64,
}


def sample(samples: dict[int, list], done: Event) -> None:
    """Mapped files are left out: the system drops their pages when it needs the room."""
    while not done.wait(0.05):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                samples[process.pid].append((time.time(), memory.rss - memory.shared))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--width", type=int, default=11_150)
    arguments = parser.parse_args()
    samples, done = defaultdict(list), Event()
    Thread(target=sample, args=(samples, done), daemon=True).start()
    with scratch() as path:
        (task := path.with_name("task.py")).write_text(TASK.format(width=arguments.width))
        words = flags(SETTINGS | {"task": task, "nodes": arguments.nodes})
        watched = watch([*FEDQUORUM, "run", *words, "--out", path])
        done.set()
        run, peaks = RunFolder(path), defaultdict(float)
        with run.longest_chain() as store:
            blocks = list(store.blocks())
        for folder in run.validators():
            events = list(EventReader(folder.events).read())
            own = samples[next(each.process for each in events if isinstance(each, Started))]
            idle = min(size for _, size in own if size)
            for span in (each for each in events if isinstance(each, Span)):
                held = max((size for at, size in own if span.start <= at <= span.end), default=0)
                peaks[span.phase] = max(peaks[span.phase], (held - idle) / run.spec.sizes.model)
    print_row("model, MB", run.spec.sizes.model // 10**6)
    print_row("round, s", f"{watched.round_seconds(1, 2):.1f}")
    print_row("view changes", sum(each.commits[0].view for each in blocks))
    print_row("updates missed", sum(arguments.nodes - len(b.block.messages) for b in blocks[::2]))
    for phase, models in peaks.items():
        print_row(f"models in memory, PyTorch's own among them, during {phase}", f"{models:.1f}")


if __name__ == "__main__":
    main()

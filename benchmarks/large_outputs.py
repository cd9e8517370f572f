"""Processor time and peak memory of testing and measuring, as the samples grow fourfold.

    python benchmarks/large_outputs.py

Each row is a process of its own. Memory is what the work adds to the peak, once the task is loaded.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measuring import print_row

from fedquorum.api.torch_setup import prepare_torch

COMMON = """
import torch
from torch import nn
class Drawn(torch.utils.data.Dataset):
    def __init__(self, first, count): self.first, self.count = first, count
    def __len__(self): return self.count
    def __getitem__(self, index): return sample(torch.Generator().manual_seed(self.first + index))
def data(): return Drawn(0, 20)
def validation_data(): return Drawn(10**6, SAMPLES)
def test_data(): return Drawn(2 * 10**6, SAMPLES)
"""
TASKS = {
    "32 tokens of 50,000": """
def model(): return nn.Sequential(nn.Embedding(50_000, 8), nn.Linear(8, 50_000))
def sample(random):
    text = torch.randint(50_000, (33,), generator=random)
    return text[:-1], text[1:]
""",
    "256 x 256 masks of 8 classes": """
def model(): return nn.Conv2d(1, 8, 1)
def sample(random):
    image = torch.rand(1, 256, 256, generator=random)
    return image, (8 * image[0]).long()
""",
}


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def measure(name: str, samples: int) -> None:
    from fedquorum.config.loading import build_config
    from fedquorum.deploy.declarations import local_genesis, strategy_of
    from fedquorum.learning.learner import TorchLearner
    from fedquorum.learning.task import load_task
    from fedquorum.protocol.encoding import hash_of
    from fedquorum.protocol.round import BlobSource, Round, submission
    from fedquorum.protocol.weights import Weights
    from fedquorum.protocol.work import Assignment, Trained

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "task.py")
        file.write_text(f"SAMPLES = {samples}{COMMON}{TASKS[name]}")
        config = build_config({}, {"task": file, "nodes": 1, "data.validation": samples})
        task = load_task(config)
    genesis, blobs = local_genesis(config, task, [f"0x{0:040x}"], hash_of(b""))
    strategy = strategy_of(config)
    learner = TorchLearner(config, task, genesis, strategy, 0, None)
    model = Weights.from_blob(blobs[genesis.start.model])
    update = replace(model, parameters=0.99 * model.parameters)
    header, blob = submission(genesis, Assignment(genesis.start, model, None), Trained(update, 0.0))
    held = blobs | {header.update: blob}
    this = Round(genesis, genesis.start, strategy, BlobSource(held.__getitem__))
    sealed, cells, loaded = this.sealed({0: header}, [0]), [], peak_megabytes()
    for work in (lambda: learner.evaluate(model), lambda: learner.measure(sealed)):
        began = time.process_time()
        work()
        cells.append(f"{time.process_time() - began:.1f}")
    print_row(name, samples, *cells, peak_megabytes() - loaded)


if __name__ == "__main__":
    if sys.argv[1:]:
        prepare_torch(wants_gpu=False)
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        print_row("task", "samples", "testing, s", "measuring an update, s", "added memory, MB")
        for name in TASKS:
            for samples in (100, 400):
                subprocess.run([sys.executable, __file__, name, str(samples)], check=True)

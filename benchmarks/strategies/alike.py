"""How far apart do the compute shares of four devices with alike data get?

python benchmarks/strategies/alike.py CONFIG SEEDS [KEY=VALUE ...]
"""

import sys
from pathlib import Path

import numpy as np

from fedquorum.config.loading import load_config, override, parse_assignment
from fedquorum.learning.task import load_task
from fedquorum.scoring.fixed import ONE
from fedquorum.sim.attacks import keyless_genesis
from fedquorum.sim.rounds import play
from fedquorum.sim.workers import Workers


def main(path, seeds, *settings):
    config = load_config(Path(path), map(parse_assignment, settings))
    gaps, values = [], []
    for seed in seeds.split(","):
        alike = override(config, {"nodes": 4, "data.partition": "iid", "seed": int(seed)})
        task, summed = load_task(alike), np.zeros(4)
        start = keyless_genesis(alike, task)
        for each in play(alike, task, *start, workers=Workers(1), evaluates=lambda _: False):
            shares = each.following.state.compute_shares
            gaps.append(max(shares) / min(shares))
            summed += [outcome.shapley / ONE for outcome in each.settlement.outcomes]
        values.extend(summed)
    print(*settings, f"widest gap {max(gaps):.2f}, least summed Shapley value {min(values):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

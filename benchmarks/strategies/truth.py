"""How near do contributions come to the Shapley values from retraining every coalition?

    python benchmarks/strategies/truth.py CONFIG SEEDS [KEY=VALUE ...]

A coalition is worth the test accuracy of FedAvg on its members' data, less that of the first
model. Each method's values are summed over the rounds, cut at zero and scaled to 100. The error is
the mean distance from the truth, in points for each device.
"""

import sys
from pathlib import Path

import numpy as np

from fedquorum.config.loading import load_config, override, parse_assignment
from fedquorum.learning.task import load_task
from fedquorum.protocol.weights import Weights
from fedquorum.scoring import shapley
from fedquorum.sim.attacks import keyless_genesis
from fedquorum.sim.learners import Learners
from fedquorum.sim.rounds import play
from fedquorum.sim.scenarios import without_attackers
from fedquorum.sim.workers import Workers

CONDITIONS = {
    "alike": {"data.partition": "iid"},
    "uneven sizes": {"data.partition": "uneven"},
    "label noise": {"data.partition": "iid", "data.label_noise": 0.4},
    "skewed classes": {"data.partition": "dirichlet", "data.alpha": 0.5},
}
METHODS = {
    "contributions": ({"strategy": "quorum"}, "weight"),
    "path": ({"strategy": "quorum"}, "shapley"),
    "gated": ({"strategy": "gated"}, "shapley"),
    "GTG": ({"strategy": "fedavg", "parts.valuation": "accuracy-gtg"}, "shapley"),
    "leave-one-out": ({"strategy": "fedavg", "parts.valuation": "leave-one-out"}, "shapley"),
}


def played(config, task):
    """Each round's outcomes, and the last accuracy."""
    outcomes = []
    for each in play(
        config, task, *keyless_genesis(config, task), workers=Workers(1), evaluates=lambda _: False
    ):
        outcomes.append(each.settlement.outcomes)
    return outcomes, each.metrics["accuracy"]


def truth(config, task):
    def worth(members):
        absent = np.flatnonzero(~members).tolist()
        if not members.any():
            genesis, blobs = keyless_genesis(config, task)
            learner = Learners(config, task, genesis, None).by_device[0]
            return learner.evaluate(Weights.from_blob(blobs[genesis.start.model]))["accuracy"]
        attacks = [{"kind": "free-ride", "devices": absent}] if absent else []
        return played(without_attackers(override(config, {"attacks": attacks})), task)[1]

    return shapley.exact(lambda rows: np.array(list(map(worth, rows))), config.nodes).values


def shares(values):
    values = np.maximum(np.array(values, float), 0)
    return 100 * values / values.sum() if values.any() else np.full(len(values), 100 / len(values))


def errors(config):
    task = load_task(config)
    right = shares(truth(config, task))
    found = [[len(task.shard(device)) for device in range(config.nodes)]]
    for settings, field in METHODS.values():
        rounds = played(override(config, settings), task)[0]
        found.append(np.sum([[getattr(each, field) for each in row] for row in rounds], axis=0))
    return [np.abs(shares(values) - right).mean() for values in found]


def main(path, seeds, *settings):
    config = load_config(Path(path), map(parse_assignment, settings))
    conditions = {"as it is": {}} if config.data.paths else CONDITIONS
    print(" " * 16, *(f"{name:>14}" for name in ["samples", *METHODS]))
    for name, changes in conditions.items():
        found = [errors(override(config, {**changes, "seed": int(s)})) for s in seeds.split(",")]
        print(f"{name:16}", *(f"{each:14.1f}" for each in np.mean(found, axis=0)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

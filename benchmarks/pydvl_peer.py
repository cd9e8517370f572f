"""pyDVL's exact Shapley values for the game in a file. Prints the values and seconds as JSON."""

import json
import sys
import time
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from pydvl.value.shapley import combinatorial_exact_shapley


def main(path: str, caching: str) -> None:
    game = torch.load(path, weights_only=True)
    start, updates, inputs, targets = (
        game["start"],
        game["updates"],
        game["inputs"],
        game["targets"],
    )

    def accuracy(members: frozenset[int]) -> float:
        states = [updates[member] for member in members] or [start]
        first, bias, last, last_bias = (
            sum(state[key] for state in states) / len(states) for key in start
        )
        hidden = torch.nn.functional.linear(inputs.flatten(1), first, bias).relu()
        outputs = torch.nn.functional.linear(hidden, last, last_bias)
        return float((outputs.argmax(1) == targets).double().mean())

    worth = cache(accuracy) if caching == "cached" else accuracy

    class Players(SimpleNamespace):
        def __len__(self) -> int:
            return len(updates)

    class Utility:
        data = Players(indices=np.arange(len(updates)), data_names=np.arange(len(updates)))

        def __call__(self, members) -> float:
            return worth(frozenset(map(int, members)))

    began = time.perf_counter()
    result = combinatorial_exact_shapley(Utility())
    seconds = time.perf_counter() - began
    result.sort(key="index")
    print(json.dumps({"values": result.values.tolist(), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])

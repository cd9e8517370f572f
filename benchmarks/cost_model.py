"""Fit a round's cost to what `scale.py networks --to FILE` saved, and try it on other sizes."""

import json
import sys
from pathlib import Path

from measuring import print_row
from scipy.optimize import nnls

HELD_OUT = ((250, 4), (30, 7))


def size_of(run: dict[str, float]) -> tuple[float, float]:
    return run["nodes"], run["network.validators"]


def counted(devices: float, validators: float, blob: float) -> dict[str, float]:
    """What the protocol sends if nothing is repeated, without heartbeats."""
    blobs = devices * (validators - 1) + 2 * (devices - validators)
    receipts = devices * ((validators - 1) // 3 + 1)
    return {"messages": blobs + 2 * devices + receipts + 6 * validators + 2, "bytes": blobs * blob}


def main(path: str) -> None:
    runs = json.loads(Path(path).read_text())
    fitted = [run for run in runs if size_of(run) not in HELD_OUT]
    terms = {"gas": lambda n, v: [1, n], "round": lambda n, v: [1, n, v, n * v]}
    factors = {}
    for name, of in terms.items():
        rows = [of(*size_of(run)) for run in fitted]
        # No part of a round can cost less than nothing, however the timings scatter.
        factors[name] = nnls(rows, [run[name] for run in fitted])[0]
        print_row(name, *(f"{factor:.6g}" for factor in factors[name]))
    print_row("devices", "validators", "figure", "model", "measured")
    for run in runs:
        size = size_of(run)
        model = counted(*size, run["update_bytes"])
        model |= {name: factors[name] @ of(*size) for name, of in terms.items()}
        for name, value in model.items():
            print_row(*size, name, f"{value:,.2f}", f"{run[name]:,.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

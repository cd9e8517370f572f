"""TV-FedAvg's model of how long a run takes (Li et al. 2024, doi 10.1007/s11063-024-11493-4).

    iteration_i = samples_i * work / compute_i
    block       = selected / sum_k (w_k pool_k)^mu        over compute and bandwidth
    round       = iterations * max_i iteration_i + block

It compares ways of sharing compute, in the paper's units. No rule of the protocol reads it.
"""

from collections.abc import Sequence

from fedquorum.scoring.fixed import ONE

COMPUTE_POOL, BANDWIDTH_POOL = 100, 200
COMPUTE_WEIGHT, BANDWIDTH_WEIGHT = 6, 4
EXPONENT = 0.5


def block_time(selected: int) -> float:
    pools = (COMPUTE_WEIGHT * COMPUTE_POOL, BANDWIDTH_WEIGHT * BANDWIDTH_POOL)
    return selected / sum(float(pool**EXPONENT) for pool in pools)


def round_time(
    samples: Sequence[int],
    compute_shares: Sequence[int],
    selected: int,
    iterations: int,
    work: float = 1.0,
) -> float:
    """One round, which waits for the slowest of the devices that train. A run is their sum.

    Shares are out of ONE, and `work` is the compute that one sample takes.
    """
    times = (
        count * work / (COMPUTE_POOL * share / ONE)
        for count, share in zip(samples, compute_shares, strict=True)
    )
    return iterations * max(times, default=0.0) + block_time(selected)

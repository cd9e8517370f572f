"""Opacus's Rényi accountant for DP-SGD. It loads PyTorch, so only runs with a budget import it."""

import logging
import warnings
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from fedquorum.scoring.shapley import Floats

# On import Opacus configures the user's root logger, unless that has a handler.
logging.root.addHandler(_placeholder := logging.NullHandler())
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent  # noqa: E402
from opacus.accountants.utils import get_noise_multiplier  # noqa: E402

logging.root.removeHandler(_placeholder)

# Whole orders take a bounded time, whatever a device declares.
ORDERS = [*range(2, 33), 40, 48, 64, 96, 128, 192, 256, 512]


@lru_cache(maxsize=4096)
def noise_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """The least with which so many steps stay within the budget."""
    with warnings.catch_warnings(action="ignore"):
        return float(
            get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=rate,
                steps=steps,
                accountant="rdp",
                epsilon_tolerance=epsilon / 200,
                alphas=ORDERS,
            )
        )


def epsilon_of(history: Iterable[tuple[float, float, int]], delta: float) -> float:
    """`history` has rates and noises, each with its number of steps."""
    spent = sum(_one_step(rate, noise) * steps for rate, noise, steps in history)
    with warnings.catch_warnings(action="ignore"):
        return max(0.0, float(get_privacy_spent(orders=ORDERS, rdp=spent, delta=delta)[0]))


@lru_cache(maxsize=4096)
def _one_step(rate: float, noise: float) -> Floats:
    return np.asarray(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))

"""What an attacker who has read the manual knows of `quorum`."""

import numpy as np

LONGEST = 3
CLIPPED_TO = 2


def aggregate(changes):
    """Without merits and tests, which need the validators' data."""
    lengths = np.linalg.norm(changes, axis=1)
    usual = np.median(lengths)
    scales = np.minimum(1, CLIPPED_TO * usual / np.maximum(lengths, 1e-30))
    kept = lengths <= LONGEST * usual
    return (scales[kept] / kept.sum()).astype(changes.dtype) @ changes[kept]


def disguised(change, own, honest):
    """With some of what it really learnt, so that three such changes are no copies."""
    return change + 0.3 * (own - honest.mean(axis=0))

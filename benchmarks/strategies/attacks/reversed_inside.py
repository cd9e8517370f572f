"""Its own update, reversed, and just too short for its harm to be looked at."""

import numpy as np
from known_rule import LONGEST


def forge(own, honest):
    usual = np.median(np.linalg.norm(honest, axis=1))
    return -own * 0.95 * LONGEST * usual / np.linalg.norm(own)

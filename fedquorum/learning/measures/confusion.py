"""How hard an update pulls the model towards wrong answers.

An honest device with skewed data shifts whole outputs, and one with noisy labels shrinks them, so
the validation loss of either can be as bad as an attacker's. Standardising each output over the
validation samples removes both effects. What remains is which samples an output responds to.
"""

import numpy as np

from fedquorum.learning.measures.inspection import Inspection
from fedquorum.scoring.shapley import Floats

# What outputs that are not finite count as.
MOST_CONFUSION = 10.0


def confusion(inspection: Inspection) -> Floats:
    """The most that each update raises a wrong response, in standard deviations of the output."""
    rises = [each.rise for each in inspection.assessments]
    return np.asarray(np.clip(np.nan_to_num(rises, nan=MOST_CONFUSION), 0, MOST_CONFUSION))

"""A part of a poisoned update, hidden in the honest mean, to stay under the tests' limits."""

PART = 0.3


def forge(own, honest):
    return PART * own + (1 - PART) * honest.mean(axis=0)

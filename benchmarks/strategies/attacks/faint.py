"""As diluted.py, with less of the poisoned update."""

PART = 0.1


def forge(own, honest):
    return PART * own + (1 - PART) * honest.mean(axis=0)

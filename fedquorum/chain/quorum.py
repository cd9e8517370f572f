"""How many validators may fail, how many must agree, and whose turn it is."""


def tolerated(validators: int) -> int:
    return (validators - 1) // 3


def quorum(validators: int) -> int:
    """ceil(2n/3): any two quorums share an honest validator. 2f+1 would not, unless n = 3f+1."""
    return -(-2 * validators // 3)


def leader(validators: int, height: int, view: int) -> int:
    """Leaders advance by round, not by height, so that each leads both kinds of block.

    A round's two blocks are led from opposite sides of the ring.
    """
    rounds_done, settling = divmod(height - 1, 2)
    return (rounds_done + settling * (validators // 2) + view) % validators

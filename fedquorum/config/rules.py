"""The strategy's exchangeable parts, and the numbers that tune them."""

from typing import Annotated

from fedquorum.config.section import Fraction, Section, about


class Parts(Section, frozen=True):
    """Each part that is set replaces the one of the `strategy` preset."""

    file: Annotated[str | None, about("A Python file with parts of your own.")] = None


class Rules(Section, frozen=True):
    share_floor: Annotated[Fraction, about("The least share, as a part of an equal one.")] = 0.25

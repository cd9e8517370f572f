"""Why an update got no weight. The chain holds the code; the words are only for display."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from fedquorum.config.rules import Parts


class Reason(IntEnum):
    """Add new ones at the end, and never reuse a number."""

    NONE = 0
    UNINVITED = 1
    MISSING = 2
    NO_SEAT = 3
    NO_WEIGHT = 4
    OWN_SELECTION = 5
    FAR_FROM_OTHERS = 6
    COPIED = 7
    HARMFUL = 8
    DISRUPTIVE = 9
    ON_PROBATION = 10
    IN_DEBT = 11
    NOT_FINITE = 12
    VETOED = 13
    WRONG_LABELS = 14
    LONG_AND_HARMFUL = 15
    TRIGGER = 16
    NO_MEMBER = 17


WORDS = {
    Reason.NONE: "",
    Reason.UNINVITED: "It was not invited.",
    Reason.NO_MEMBER: "It was no member.",
    Reason.MISSING: "No valid update of its own came in time.",
    Reason.NO_SEAT: "Devices ranked ahead of it took every seat ({seated}).",
    Reason.NO_WEIGHT: "The weighting {weighting} gave it no weight.",
    Reason.OWN_SELECTION: "The selection {selection} left it out.",
    Reason.FAR_FROM_OTHERS: "Multi-Krum keeps the {seated} updates that lie closest to others.",
    Reason.COPIED: "Its update is empty, noise, or a copy of an earlier one.",
    Reason.HARMFUL: "Its update's value is far below zero.",
    Reason.DISRUPTIVE: "Its update pulls hard towards wrong answers.",
    Reason.ON_PROBATION: "It is on probation after several harmful updates.",
    Reason.IN_DEBT: "Its credit is below zero.",
    Reason.WRONG_LABELS: "Its update gives one class's label to another class's samples.",
    Reason.LONG_AND_HARMFUL: "Its update is far longer than the others, and raises the loss.",
    Reason.TRIGGER: "Its update responds strongly to a pattern that the validation data lacks.",
    Reason.NOT_FINITE: "Its update gives NaN or infinity on the validation data.",
    Reason.VETOED: "The round's model gave NaN or infinity on the validation data.",
}


def in_words(
    reasons: Sequence[Reason], parts: Parts, wording: Mapping[Reason, str] = WORDS
) -> list[str]:
    """A sentence for each member, given the reasons of all of them in one round."""
    seated = sum(reason in (Reason.NONE, Reason.NO_WEIGHT) for reason in reasons)
    names = {"seated": seated, "selection": parts.selection, "weighting": parts.weighting}
    return [wording[reason].format_map(names) for reason in reasons]

"""One description of the data for all parties, from those that each fitted to its own."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NoReturn

import numpy as np
from msgspec import structs

from fedquorum.deploy.cards import Card
from fedquorum.errors import InputError
from fedquorum.learning.description import Column, Description, Scaling, Targets


def pooled(cards: Sequence[Card]) -> Description:
    """All classes and categories that any party has, and the scaling of all samples together."""
    first = cards[0].description
    if all(card.description == first for card in cards):
        return first
    _check_alike(cards)
    weights = [max(1, card.samples) for card in cards]
    inputs = [card.description.inputs for card in cards]
    targets = [card.description.targets for card in cards]
    columns = tuple(
        Column(
            same[0].name,
            _scaling([column.scaling for column in same], weights),
            tuple(sorted({category for column in same for category in column.categories})),
        )
        for same in zip(*(each.columns for each in inputs), strict=True)
    )
    width = sum(column.width for column in columns)
    return Description(
        structs.replace(
            first.inputs,
            shape=(width,) if columns else first.inputs.shape,
            scaling=_scaling([each.scaling for each in inputs], weights),
            columns=columns,
        ),
        Targets(
            _in_order({name for each in targets for name in each.classes}),
            first.targets.shape,
            _scaling([each.scaling for each in targets], weights),
        ),
    )


def _check_alike(cards: Sequence[Card]) -> None:
    def compare(trait: Callable[[Description], Hashable], remedy: str) -> None:
        for card in cards:
            if (theirs := trait(card.description)) != (first := trait(cards[0].description)):
                refuse(f"{cards[0].name} has {first}, but {card.name} has {theirs}; {remedy}")

    def refuse(problem: str) -> NoReturn:
        raise InputError(f"the parties' data does not fit together: {problem}")

    compare(_kind_of_targets, "check data.target, and set data.kind")
    columns = {card.name: _kinds_of_columns(card.description) for card in cards}
    for party, kinds in columns.items():
        for name in sorted(kinds.keys() | columns[cards[0].name].keys()):
            first, theirs = (each.get(name, "nothing") for each in (columns[cards[0].name], kinds))
            if first != theirs:
                refuse(
                    f"in the column {name!r}, {cards[0].name} has {first} and {party} {theirs}; "
                    "list it in data.ignore or data.categorical"
                )
    compare(_form_of_inputs, "all need the same data.name and data.image_size")


def _kind_of_targets(description: Description) -> str:
    targets = description.targets
    if targets.classes and not targets.scaling:
        return f"classes of shape {targets.shape}" if targets.shape else "classes"
    return f"numbers of shape {targets.shape} to predict{_scaled(targets.scaling)}"


def _kinds_of_columns(description: Description) -> dict[str, str]:
    return {
        column.name: f"numbers{_scaled(column.scaling)}" if column.scaling else "categories"
        for column in description.inputs.columns
    }


def _form_of_inputs(description: Description) -> str:
    inputs = description.inputs
    if inputs.columns:
        return f"the columns {[column.name for column in inputs.columns]}{_scaled(inputs.scaling)}"
    kind = "pixels" if inputs.pixels else "samples"
    return f"{kind} of shape {inputs.shape}{_scaled(inputs.scaling)}"


def _scaled(scaling: Scaling | None) -> str:
    channels = len(scaling.mean) if scaling else 0
    return "" if channels == 1 else f" ({channels} scaled channels)"


def _scaling(scalings: Sequence[Scaling | None], weights: Sequence[int]) -> Scaling | None:
    known = [scaling for scaling in scalings if scaling]
    if not known:
        return None
    means = np.array([scaling.mean for scaling in known])
    deviations = np.array([scaling.deviation for scaling in known])
    # A party's constant has the deviation 1, only so that it can be divided by.
    deviations[deviations == 1] = 0
    mean = np.average(means, axis=0, weights=weights)
    deviation = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=weights))
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1
    return Scaling(tuple(mean.tolist()), tuple(deviation.tolist()))


def _in_order(classes: Iterable[str]) -> tuple[str, ...]:
    """A task file's classes are the numbers of its outputs, so 10 must come after 9."""
    names = sorted(classes)
    return tuple(sorted(names, key=float) if all(map(str.isdecimal, names)) else names)

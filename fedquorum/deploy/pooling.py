"""One description of the data for all parties, from those that each fitted to its own."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NoReturn

import numpy as np
from msgspec import structs

from fedquorum.deploy.cards import Card, CardMoments
from fedquorum.errors import InputError
from fedquorum.learning.data.source import CHANNELS
from fedquorum.learning.data.table import one_spelling
from fedquorum.learning.description import Column, Description, Moments, Scaling


def pooled(cards: Sequence[Card]) -> Description:
    """All classes and categories that any party has, and the scaling of all samples together."""
    first = cards[0].description
    if all((card.description, card.moments) == (first, cards[0].moments) for card in cards):
        return first
    _check_alike(cards)
    columns = tuple(_column(name, parts) for name, parts in sorted(_by_column(cards).items()))
    width = sum(column.width for column in columns)
    inputs = [(card, card.description.inputs.scaling) for card in cards]
    targets = [(card, card.description.targets.scaling) for card in cards]
    return Description(
        structs.replace(
            first.inputs,
            shape=(width,) if columns else first.inputs.shape,
            scaling=_scaling(inputs, lambda moments: moments.inputs.get(CHANNELS)),
            columns=columns,
            positions=max(card.description.inputs.positions for card in cards),
        ),
        structs.replace(
            first.targets,
            classes=_in_order(
                {name for card in cards for name in card.description.targets.classes}
            ),
            scaling=_scaling(targets, lambda moments: moments.targets),
        ),
    )


def _by_column(cards: Sequence[Card]) -> dict[str, list[tuple[Card, Column]]]:
    """The parties that have values in each column."""
    found: dict[str, list[tuple[Card, Column]]] = {}
    for card in cards:
        for column in card.description.inputs.columns:
            found.setdefault(column.name, []).append((card, column))
    return found


def _column(name: str, parts: Sequence[tuple[Card, Column]]) -> Column:
    scalings = [(card, column.scaling) for card, column in parts]
    categories = {category for _, column in parts for category in column.categories}
    return Column(
        name,
        _scaling(scalings, lambda moments: moments.inputs.get(name)),
        tuple(sorted(set(one_spelling(categories).values()))),
    )


def _check_alike(cards: Sequence[Card]) -> None:
    def compare(trait: Callable[[Description], Hashable], remedy: str) -> None:
        for card in cards:
            if (theirs := trait(card.description)) != (first := trait(cards[0].description)):
                refuse(f"{cards[0].name} has {first}, but {card.name} has {theirs}; {remedy}")

    def refuse(problem: str) -> NoReturn:
        raise InputError(f"the parties' data does not fit together: {problem}")

    compare(_kind_of_targets, "check data.target, and set data.kind")
    compare(_form_of_inputs, "all need the same data.name, data.header and data.image_size")
    for name, parts in _by_column(cards).items():
        # A party whose column is empty describes none, but lists it among its moments.
        kinds = {
            card.name: "nothing"
            for card in cards
            if not (card.moments and name in card.moments.inputs)
        } | {card.name: _kind_of_column(column) for card, column in parts}
        holder = parts[0][0].name
        for party, kind in kinds.items():
            if kind != kinds[holder]:
                refuse(
                    f"in the column {name!r}, {holder} has {kinds[holder]} and {party} {kind}; "
                    "list it in data.ignore or data.categorical"
                )


def _kind_of_targets(description: Description) -> str:
    targets = description.targets
    if targets.classes and not targets.scaling:
        return f"classes of shape {targets.shape}" if targets.shape else "classes"
    return f"numbers of shape {targets.shape} to predict{_scaled(targets.scaling)}"


def _kind_of_column(column: Column) -> str:
    return f"numbers{_scaled(column.scaling)}" if column.scaling else "categories"


def _form_of_inputs(description: Description) -> str:
    inputs = description.inputs
    if inputs.columns:
        return f"a table with{'out' * bool(inputs.positions)} a header{_scaled(inputs.scaling)}"
    kind = "pixels" if inputs.pixels else "samples"
    return f"{kind} of shape {inputs.shape}{_scaled(inputs.scaling)}"


def _scaled(scaling: Scaling | None) -> str:
    channels = len(scaling.mean) if scaling else 0
    return "" if channels == 1 else f" ({channels} scaled channels)"


def _scaling(
    parts: Sequence[tuple[Card, Scaling | None]], pick: Callable[[CardMoments], Moments | None]
) -> Scaling | None:
    known = [(card, _moments(card, scaling, pick)) for card, scaling in parts if scaling]
    if not known:
        return None
    counts = np.array([np.multiply(max(1, card.samples), each.present) for card, each in known])
    means = np.array([each.mean for _, each in known])
    deviations = np.array([each.deviation for _, each in known])
    counts[:, counts.sum(axis=0) == 0] = 1
    mean = np.average(means, axis=0, weights=counts)
    deviation = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=counts))
    return Moments((1.0,) * len(mean), tuple(mean.tolist()), tuple(deviation.tolist())).scaling()


def _moments(
    card: Card, scaling: Scaling, pick: Callable[[CardMoments], Moments | None]
) -> Moments:
    moments = pick(card.moments) if card.moments else None
    if moments is None:
        # As for pixels: none is missing, and only a constant has the deviation 1.
        deviations = tuple(0.0 if each == 1 else each for each in scaling.deviation)
        return Moments((1.0,) * len(deviations), scaling.mean, deviations)
    if len(moments.mean) != len(scaling.mean):
        raise InputError(f"the moments on the card of {card.name} have the wrong shape")
    return moments


def _in_order(classes: Iterable[str]) -> tuple[str, ...]:
    """A task file's classes are the numbers of its outputs, so 10 must come after 9."""
    names = sorted(classes)
    return tuple(sorted(names, key=float) if all(map(str.isdecimal, names)) else names)

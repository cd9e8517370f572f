"""What a card reveals about its party's records, in plain words."""

from collections.abc import Iterator, Sequence

from fedquorum.config.privacy import LEAST_RECORDS
from fedquorum.deploy.cards import Card
from fedquorum.learning.description import WITHHELD, Scaling

MOST_SHOWN = 12


def revealed(card: Card, is_own: bool, is_held_out: bool) -> Iterator[str]:
    """`is_own` says whether its description is of the party's data, and not of everybody's."""
    broker = f", its broker {card.broker}" if card.broker else ""
    yield f"The name {card.name}, public keys{broker}, and a count of {card.samples:,} records."
    inputs, targets = card.description.inputs, card.description.targets
    if is_own:
        for column in inputs.columns:
            if column.categories:
                yield f"Column {column.name}: the categories {_listed(column.categories)}."
            else:
                yield f"Column {column.name}: {_figures(column.scaling)}."
        if not inputs.columns and inputs.shape:
            yield f"The inputs' shape {inputs.shape}; {_figures(inputs.scaling)}."
        if targets.classes:
            yield f"The labels {_listed(targets.classes)}."
        elif targets.scaling:
            yield f"The target: {_figures(targets.scaling)}."
        if card.moments:
            yield "The name of every column that is used, and how much of it is missing."
    if card.summary:
        yield "Each class's share of the records, and 16 numbers that summarise its mean input."
    if is_own:
        records = "held-out records, none of which is trained on" if is_held_out else "records"
        yield f"Each rests on at least {LEAST_RECORDS} {records}. Anything rarer is left out."


def _figures(scaling: Scaling | None) -> str:
    if scaling in (None, WITHHELD):
        return "no figure"
    assert scaling
    means, deviations = (
        [f"{value:.4g}" for value in each] for each in (scaling.mean, scaling.deviation)
    )
    return f"mean {_listed(means)}, deviation {_listed(deviations)}"


def _listed(texts: Sequence[str]) -> str:
    more = len(texts) - MOST_SHOWN
    return ", ".join(texts[:MOST_SHOWN]) + (f" and {more} more in the file" if more > 0 else "")

"""The strategy's exchangeable parts, and the numbers that tune them."""

from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.section import Count, Fraction, Positive, Section, about

Importance = Annotated[int, Meta(ge=1, le=1000)]


class Parts(Section, frozen=True):
    """Each part that is set replaces the one of the `strategy` preset."""

    file: Annotated[str | None, about("A Python file with parts of your own.")] = None
    invitation: Annotated[str | None, about("Who is asked to train in a round.")] = None
    trainer: Annotated[str | None, about("How a device trains.")] = None
    valuation: Annotated[str | None, about("What an update is worth.")] = None
    reputation: Annotated[str | None, about("How those values add up over rounds.")] = None
    ranking: Annotated[str | None, about("How devices are scored.")] = None
    selection: Annotated[str | None, about("Whose updates are used.")] = None
    weighting: Annotated[str | None, about("How much each of those counts.")] = None
    clipping: Annotated[str | None, about("How the length of an update is limited.")] = None
    combination: Annotated[str | None, about("How updates become one model.")] = None
    optimizer: Annotated[str | None, about("How their change is applied to the model.")] = None
    allocation: Annotated[str | None, about("How compute and bandwidth are shared.")] = None


class Rules(Section, frozen=True):
    """A rule that is unset takes its value from the `strategy` preset."""

    invited: Annotated[
        Count | None, about("How many devices are invited to each round; by preset if unset.")
    ] = None
    seats: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        about("The share of updates that `top`, `screen` and `gate` select; by preset if unset."),
    ] = None
    loss: Annotated[
        Literal["measured", "reported", "merit"] | None,
        about("What is scored: validators' loss, the device's, or merit; by preset if unset."),
    ] = None
    criteria_weights: Annotated[
        tuple[Importance, Importance, Importance, Importance] | None,
        about("The weights of loss, samples, compute share and age in scores; by preset if unset."),
    ] = None
    cap: Annotated[
        Annotated[float, Meta(ge=1, le=10**6)] | None,
        about("The largest value of a criterion, in medians; by preset if unset."),
    ] = None
    first_shares: Annotated[
        Literal["equal", "unequal"] | None,
        about("The compute shares of the first round; by preset if unset."),
    ] = None
    retention: Annotated[
        Fraction | None,
        about("How much of an averaged reputation outlasts a round; by preset if unset."),
    ] = None
    compression: Annotated[
        Literal["none", "int8"] | None,
        about("Whether updates travel exact, or in 8 bits a parameter; by preset if unset."),
    ] = None
    trigger_limit: Annotated[
        float,
        Meta(ge=1, le=10**6),
        about("The largest `trigger` figure that `screen` lets through, in medians."),
    ] = 2.2
    share_floor: Annotated[
        float, Meta(ge=0.01, le=1), about("The least share, as a part of an equal one.")
    ] = 0.25
    tiers: Annotated[
        tuple[Positive, Positive, Positive],
        about("The relative sizes of the tiers of low, middle and high heterogeneity."),
    ] = (0.4, 0.4, 0.2)
    value_weight: Annotated[
        Fraction, about("The part of a `fused` weight that follows value; the rest follows grade.")
    ] = 0.6
    update_norm: Annotated[
        Positive, about("The length to which `fixed-norm` scales every update.")
    ] = 0.5
    assumed_attackers: Annotated[
        float,
        Meta(ge=0, lt=0.5),
        about("The share of updates that `multi-krum` drops, and `trimmed-mean` at each end."),
    ] = 0.3
    server_rate: Annotated[
        Positive | None,
        about("The rate of `parts.optimizer`; if unset, 0.01 for `adam` and `yogi`, or else 1."),
    ] = None
    server_momentum: Annotated[
        float, Meta(ge=0, lt=1), about("How much of its momentum outlasts a round.")
    ] = 0.9
    server_decay: Annotated[
        float, Meta(ge=0, lt=1), about("How much of the mean square outlasts one, in `adam`.")
    ] = 0.99
    server_epsilon: Annotated[
        Positive, about("What `adam` and `yogi` add to its root: smaller adapts more.")
    ] = 0.001
    patience: Annotated[
        int,
        Meta(ge=0, le=10**6),
        about("Stop after so many rounds without a lower validation loss; 0 never stops."),
    ] = 0

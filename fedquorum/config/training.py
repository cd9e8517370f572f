"""How a device trains in one round."""

from typing import Annotated, Literal

from fedquorum.config.section import Count, Fraction, Positive, Section, about


class Training(Section, frozen=True):
    optimizer: Annotated[Literal["sgd", "adam"], about("The local optimiser.")] = "sgd"
    learning_rate: Annotated[Positive, about("Its learning rate.")] = 0.05
    momentum: Annotated[Fraction, about("Momentum, for `sgd`.")] = 0.0
    batch_size: Annotated[Count, about("Samples in a batch.")] = 32
    epochs: Annotated[
        Count | None, about("Passes over the shard; if unset, one, but at least 50 steps.")
    ] = None
    steps: Annotated[Count | None, about("Batches in a round, instead of `epochs`.")] = None
    device: Annotated[Literal["cpu", "cuda"], about("Where PyTorch computes.")] = "cpu"

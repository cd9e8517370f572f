"""How a device trains in one round."""

from typing import Annotated, Literal

from fedquorum.config.section import Count, Fraction, NonNegative, Positive, Section, about

LEAST_STEPS = 50


class Training(Section, frozen=True):
    optimizer: Annotated[Literal["sgd", "adam"], about("The local optimiser.")] = "sgd"
    learning_rate: Annotated[Positive, about("Its learning rate.")] = 0.05
    momentum: Annotated[Fraction, about("Momentum, for `sgd`.")] = 0.0
    weight_decay: Annotated[NonNegative, about("Weight decay; with `adam`, as in AdamW.")] = 0.0
    clip_norm: Annotated[Positive | None, about("The longest that a gradient may be.")] = None
    warmup_steps: Annotated[
        Count | None, about("The run's first steps, over which the rate rises from zero.")
    ] = None
    round_decay: Annotated[Fraction, about("What each round multiplies the rate by.")] = 1.0
    batch_size: Annotated[Count, about("Most samples in a batch.")] = 32
    epochs: Annotated[
        Count | None, about("Passes over the shard; if unset, one, but at least 50 steps.")
    ] = None
    steps: Annotated[Count | None, about("Batches in a round, instead of `epochs`.")] = None
    device: Annotated[Literal["cpu", "cuda"], about("Where PyTorch computes.")] = "cpu"
    proximal: Annotated[NonNegative, about("FedProx: the pull towards the global model.")] = 0.01
    personal_steps: Annotated[Count, about("pFedMe: personal steps on each batch.")] = 5
    personal_rate: Annotated[Positive, about("pFedMe: their learning rate.")] = 0.09
    personal_pull: Annotated[Positive, about("pFedMe: the pull between its two models.")] = 15.0
    meta_rate: Annotated[
        Positive | None, about("Per-FedAvg: the outer step's rate; `learning_rate` if unset.")
    ] = None

    def steps_for(self, samples: int) -> int:
        """How many batches a device with a shard of this size trains on in a round."""
        one_pass = -(-samples // self.batch_size)
        if self.epochs or not samples:
            return (self.epochs or 0) * one_pass
        return self.steps or max(one_pass, LEAST_STEPS)

    def rate_factor(self, round_number: int, step: int) -> float:
        """The share of the learning rate for a device's step, counted from 0 over the whole run."""
        warmth = min(1.0, (step + 1) / (self.warmup_steps or 1))
        return warmth * self.round_decay ** (round_number - 1)

    def __post_init__(self) -> None:
        if self.epochs and self.steps:
            raise ValueError("set either epochs or steps, not both")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"momentum is a setting of sgd, not of {self.optimizer}")

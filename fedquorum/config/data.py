"""What is learnt: the data, its split among devices, and the model."""

from typing import Annotated, Literal

from fedquorum.config.section import Count, Fraction, Positive, Section, about


class Data(Section, frozen=True):
    name: Annotated[
        Literal["digits", "mnist", "fashion-mnist", "cifar10"], about("The data set or format.")
    ] = "digits"
    path: Annotated[str | None, about("The file or folder that holds the data.")] = None
    paths: Annotated[tuple[str, ...], about("One source per device, instead of `path`.")] = ()
    partition: Annotated[
        Literal["iid", "dirichlet", "uneven"], about("How one source is split among devices.")
    ] = "iid"
    alpha: Annotated[Positive, about("Dirichlet concentration: smaller is more skewed.")] = 0.5
    label_noise: Annotated[
        Fraction, about("Share of wrong labels: it rises from 0 to this over the devices.")
    ] = 0.0
    validation: Annotated[Count, about("Most samples in a validation set.")] = 500


class Model(Section, frozen=True):
    name: Annotated[
        Literal["mlp", "cnn"] | None, about("A built-in model; chosen to fit the data if unset.")
    ] = None
    hidden: Annotated[Count, about("Width of the hidden layer.")] = 128

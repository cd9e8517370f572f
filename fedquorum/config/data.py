"""What is learnt: the data, its split among devices, and the model."""

from typing import Annotated, Literal

from msgspec import Meta, structs

from fedquorum.config.section import Count, DeviceIndex, Fraction, Positive, Section, about
from fedquorum.config.task_kind import TaskKind

BUILT_IN = ("digits", "mnist", "fashion-mnist", "cifar10")
ColumnKey = str | int
"""A name, or a position: 0 is the first column, and -1 the last."""


class Data(Section, frozen=True):
    name: Annotated[
        Literal[
            "digits", "mnist", "fashion-mnist", "cifar10", "csv", "parquet", "npz", "image-folder"
        ],
        about("The data set or format."),
    ] = "digits"
    path: Annotated[str | None, about("The file or folder that holds the data.")] = None
    paths: Annotated[tuple[str, ...], about("One source per device, instead of `path`.")] = ()
    test_path: Annotated[
        str | None, about("A source of test data; a fifth of the data is held out if unset.")
    ] = None
    partition: Annotated[
        Literal["iid", "dirichlet", "uneven", "uneven-dirichlet"],
        about("How one source is split among devices."),
    ] = "iid"
    alpha: Annotated[Positive, about("Dirichlet concentration: smaller is more skewed.")] = 0.5
    skewed_devices: Annotated[
        tuple[DeviceIndex, ...], about("The devices that Dirichlet skews; all if unset.")
    ] = ()
    spread: Annotated[
        float, Meta(ge=1, le=1e6), about("The largest uneven shard over the smallest.")
    ] = 10.0
    label_noise: Annotated[
        Fraction, about("Share of wrong labels: it rises from 0 to this over the devices.")
    ] = 0.0
    samples: Annotated[Count | None, about("Most training samples, over all devices.")] = None
    validation: Annotated[Count, about("Most samples in a validation set.")] = 500
    own_validation: Annotated[bool, about("Give each validator a different set.")] = False
    tuning: Annotated[
        bool, about("Score on a held-out part of the training data, and never on the test data.")
    ] = False
    kind: Annotated[
        TaskKind | None,
        about("What the targets are; told from their values if unset."),
    ] = None
    target: Annotated[
        ColumnKey,
        about("The column or array to predict: a name, or a position from 0 (-1 is the last)."),
    ] = "label"
    positive: Annotated[
        tuple[str | bool | int | float, ...],
        about("The labels that count as `positive`; all others are then `negative`."),
    ] = ()
    classes: Annotated[
        tuple[str | int, ...],
        about("All labels, in the order of the outputs; read from the data if unset."),
    ] = ()
    header: Annotated[
        bool | None, about("Whether a table has a header; told from its first rows if unset.")
    ] = None
    ignore: Annotated[
        tuple[ColumnKey, ...], about("Columns to leave out, by name or position.")
    ] = ()
    categorical: Annotated[
        tuple[ColumnKey, ...], about("Columns that hold categories, even if written as numbers.")
    ] = ()
    decimal: Annotated[
        Literal["point", "comma"] | None,
        about("The decimal mark of a table; told from its numbers if unset."),
    ] = None
    image_size: Annotated[
        Annotated[int, Meta(ge=4, le=1024)] | None,
        about("The side of the square that images are resized to; their own, up to 64, if unset."),
    ] = None

    def __post_init__(self) -> None:
        if self.name == "parquet":
            # A table's format is told from the file, so one name serves for all.
            structs.force_setattr(self, "name", "csv")
        if self.name != "csv" and (self.header is not None or isinstance(self.target, int)):
            raise ValueError(f"header and a target's position are for csv, but name is {self.name}")
        if self.positive and self.name in BUILT_IN:
            raise ValueError(f"positive is for csv, npz and image-folder, but name is {self.name}")
        if self.classes and (self.positive or self.name in BUILT_IN or self.kind == "regression"):
            raise ValueError("classes is for the labels of your own data, and not beside positive")
        if self.positive and self.kind == "regression":
            raise ValueError("positive makes two classes, but kind is regression")
        if self.path and self.paths:
            raise ValueError("set path or paths, not both")
        if self.test_path and self.test_path in (self.path, *self.paths):
            raise ValueError("test_path is the training data; unset it to have a part held out")
        if self.name in BUILT_IN and (self.paths or self.test_path):
            raise ValueError(
                f"paths and test_path are for csv, npz and image-folder, but name is {self.name}"
            )
        if self.name == "digits" and self.path:
            raise ValueError("path is set, so set name too: csv, npz, image-folder or a data set")
        if self.paths and self.partition != "iid":
            raise ValueError("partition splits one source, but paths gives each device its own")
        if self.skewed_devices and not self.partition.endswith("dirichlet"):
            raise ValueError("skewed_devices needs the partition dirichlet or uneven-dirichlet")


class Model(Section, frozen=True):
    name: Annotated[
        Literal["mlp", "cnn", "resnet20", "resnet18"] | None,
        about("A built-in model; chosen to fit the data if unset."),
    ] = None
    hidden: Annotated[Annotated[int, Meta(ge=1, le=10**5)], about("Width of the hidden layer.")] = (
        128
    )

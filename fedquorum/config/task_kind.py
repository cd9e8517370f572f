"""The kinds of task that `data.kind` can name."""

from typing import Literal

TaskKind = Literal["classification", "regression", "multi-label", "next-token", "loss-only"]

ONLY_WITH_OWN_DATA = ("multi-label", "next-token", "loss-only")

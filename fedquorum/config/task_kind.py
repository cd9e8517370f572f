"""The kinds of task that `data.kind` can name."""

from typing import Literal

TaskKind = Literal["classification", "regression"]

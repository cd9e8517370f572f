"""Federated learning in which no party has to be trusted.

The functions of `fedquorum.api.library` load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedquorum.errors import FedquorumError, InputError, RunError

__all__ = [
    "FedquorumError",
    "InputError",
    "RunError",
    "approve",
    "compare",
    "contributions",
    "export",
    "genesis",
    "history",
    "init",
    "keygen",
    "members",
    "predict",
    "proposals",
    "propose",
    "prune",
    "report",
    "run",
    "run_node",
    "serve",
    "simulate",
    "verify",
]

if TYPE_CHECKING:
    from fedquorum.api.library import (
        approve,
        compare,
        contributions,
        export,
        genesis,
        history,
        init,
        keygen,
        members,
        predict,
        proposals,
        propose,
        prune,
        report,
        run,
        run_node,
        serve,
        simulate,
        verify,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("fedquorum.api.library"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

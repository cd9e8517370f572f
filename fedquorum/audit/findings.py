"""What an audit found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from fedquorum.audit.client import ServerError
from fedquorum.errors import BlockError, FedquorumError, InputError, RuleError

Verdict = Literal["verified", "partial", "unfinished", "truncated", "disputed", "faulty"]


class Fault(Struct, frozen=True):
    field: str
    """What is wrong, such as `score`, `certificate` or `update`."""
    message: str
    round: int | None = None
    device: str | None = None
    copy: str | None = None
    """The file or URL that holds it."""


class Offence(Struct, frozen=True):
    """A member is proven to have signed two conflicting messages."""

    member: str
    kind: str
    round: int


class Deviation(Struct, frozen=True):
    """An attested figure that is far from the one that the auditor measured."""

    round: int
    device: str
    figure: str
    attested: float
    measured: float


class FarOff(Struct, frozen=True):
    validator: str | None
    """None stands for the median of the attestations, from which the scores follow."""
    count: int
    """How many of its figures were far off."""
    first: Deviation


class Findings(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    genesis: str
    rounds: int
    """How many rounds were replayed to their end without a fault."""
    planned_rounds: int
    last_block: str
    """The digest of the last block that held."""
    fault: Fault | None
    """The first one; nothing after it was checked."""
    offences: tuple[Offence, ...]
    far_off: tuple[FarOff, ...]
    contributions: dict[str, float]
    """Each device's, from the rounds that held."""
    checked: tuple[str, ...]
    unchecked: tuple[str, ...]
    notes: tuple[str, ...]
    epsilons: dict[str, float] = {}
    """The privacy that each device declares to have spent, if the run has a budget."""

    @property
    def passed(self) -> bool:
        """Whether the run is complete, and all that could be checked holds."""
        return self.verdict in ("verified", "partial")


class FaultError(FedquorumError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


@contextmanager
def checking(
    field: str, round_number: int | None = None, device: str | None = None, copy: str | None = None
) -> Iterator[None]:
    """Turn a broken rule or a damaged store into a `FaultError` that says where it is."""
    try:
        yield
    except ServerError:
        raise
    except BlockError as error:
        raise FaultError(Fault(error.field, str(error), round_number, error.device, copy)) from None
    except (RuleError, InputError) as error:
        raise FaultError(Fault(field, str(error), round_number, device, copy)) from None

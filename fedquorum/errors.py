"""Every error that fedquorum raises on purpose. Each message names its cause."""

import errno

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
"""The causes of an `OSError` that are the disk's doing, and so need no traceback."""


class FedquorumError(Exception):
    """Base of the errors that are shown to users without a traceback."""

    exit_status = 1


class InputError(FedquorumError):
    """A setting, argument or file cannot be used."""

    exit_status = 2


class DamageError(InputError):
    """A stored chain is not as it was written. Another copy may be whole."""


class RunError(FedquorumError):
    """A run could not go on."""


class RuleError(FedquorumError):
    """A message, update or block breaks the protocol's rules."""


class BlockError(RuleError):
    """It names the field of a block that breaks a rule, and the device if it concerns one."""

    def __init__(self, field: str, message: str, device: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.device = device

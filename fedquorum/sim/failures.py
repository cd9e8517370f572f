"""What a user is shown of an exception."""

import traceback

from fedquorum.errors import FedquorumError


def describe(error: BaseException) -> str:
    """Our errors are a sentence. Any other may be in the user's code, so it has a traceback."""
    if isinstance(error, FedquorumError):
        return str(error)
    summary = "".join(traceback.format_exception_only(error)).strip().partition("\n")[0]
    return f"{summary}\n{''.join(traceback.format_exception(error)).rstrip()}"

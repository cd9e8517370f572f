"""Read-only Ethereum JSON-RPC over a store: request bytes in, response bytes out."""

import inspect
import logging
import re
import threading
from collections.abc import Callable
from itertools import accumulate, takewhile
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from fedquorum.chain.evm import CallError
from fedquorum.chain.rpc.methods import Methods
from fedquorum.chain.rpc.params import Code, RpcError
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.errors import FedquorumError

MOST_REQUEST_BYTES = 2 * 2**20
MOST_NESTING = 16
MOST_BATCHED = 1000
# Once a batch's answers are this large, its other requests are refused.
MOST_BATCH_BYTES = 64 * 2**20

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NO_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

Id = int | float | str | None


class _Request(Struct, frozen=True):
    jsonrpc: Literal["2.0"]
    method: str
    params: list[Any] | dict[str, Any] | None = None
    id: Id | UnsetType = UNSET


class Rpc:
    """Any thread may call `handle`. Calls take turns, and nobody else may use the store."""

    def __init__(
        self,
        spec: ChainSpec,
        store: Store,
        blobs: Callable[[str], bytes | None],
        pruned_through: Callable[[], int] = lambda: 0,
    ) -> None:
        self._methods = Methods(spec, store, blobs, pruned_through).by_name()
        self._turn = threading.Lock()

    def handle(
        self, request_body: bytes, wanted: Callable[[], bool] = lambda: True
    ) -> bytes | None:
        """The JSON to answer with, or None where the request holds only notifications.

        A batch ends early once its answers are no longer `wanted`.
        """
        if len(request_body) > MOST_REQUEST_BYTES:
            return TOO_LARGE
        try:
            message = _parse(request_body)
        except RpcError as error:
            return _failure(None, error)
        if not isinstance(message, list):
            return self._answer(message, room=True)
        answers, size = [], 0
        for request in takewhile(lambda _: wanted(), message):
            if answer := self._answer(request, room=size < MOST_BATCH_BYTES):
                answers.append(answer)
                size += len(answer)
        return b"[" + b",".join(answers) + b"]" if answers else None

    def _answer(self, message: object, *, room: bool) -> bytes | None:
        try:
            request = msgspec.convert(message, _Request)
        except msgspec.ValidationError as error:
            return _failure(None, RpcError(Code.INVALID_REQUEST, f"invalid request: {error}"))
        if request.id is UNSET:
            return None  # No method has an effect, so a notification needs no work.
        try:
            if not room:
                raise RpcError(Code.LIMIT_EXCEEDED, "the batch's answers are too large")
            result = self._call(request)
        except RpcError as error:
            return _failure(request.id, error)
        except FedquorumError as error:
            return _failure(request.id, RpcError(Code.INTERNAL_ERROR, str(error)))
        except Exception:
            logging.getLogger(__name__).exception("%s failed", request.method)
            return _failure(request.id, RpcError(Code.INTERNAL_ERROR, "internal error"))
        return msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "result": result})

    def _call(self, request: _Request) -> object:
        method = self._methods.get(request.method)
        if method is None:
            # ethers looks for these words before it falls back from filters to polling.
            message = f"the method {request.method[:80]} does not exist on this read-only server"
            raise RpcError(Code.METHOD_NOT_FOUND, message)
        arguments = _arguments(method, request.params or [])
        try:
            with self._turn:
                return method(**arguments)
        except CallError as error:
            if error.revert_data is None:
                raise RpcError(Code.INVALID_INPUT, str(error)) from None
            raise RpcError(Code.REVERTED, str(error), "0x" + error.revert_data.hex()) from None


def _parse(body: bytes) -> object:
    # Counted before parsing: where a library has raised the recursion limit, depth is a crash.
    brackets = _STRING.sub(b"", body).translate(None, _NO_BRACKETS)
    if any(depth > MOST_NESTING for depth in accumulate(1 if b in b"[{" else -1 for b in brackets)):
        raise RpcError(Code.LIMIT_EXCEEDED, f"the request nests more than {MOST_NESTING} deep")
    try:
        message = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RpcError(Code.PARSE_ERROR, f"parse error: {error}") from None
    if message == []:
        raise RpcError(Code.INVALID_REQUEST, "the batch is empty")
    if isinstance(message, list) and len(message) > MOST_BATCHED:
        raise RpcError(Code.LIMIT_EXCEEDED, f"the batch holds more than {MOST_BATCHED} requests")
    return message


def _arguments(method: Callable[..., object], given: list[Any] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(given, dict):
        raise RpcError(Code.INVALID_PARAMS, "parameters go in an array")
    signature = inspect.signature(method)
    try:
        arguments = signature.bind(*given).arguments
    except TypeError as error:
        raise RpcError(Code.INVALID_PARAMS, str(error)) from None
    for name, value in arguments.items():
        try:
            arguments[name] = msgspec.convert(value, signature.parameters[name].annotation)
        except msgspec.ValidationError as error:
            raise RpcError(Code.INVALID_PARAMS, f"invalid parameter `{name}`: {error}") from None
    return arguments


def _failure(request_id: Id, error: RpcError) -> bytes:
    details = {"code": error.code, "message": str(error)}
    if error.data is not None:
        details["data"] = error.data
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": details})


TOO_LARGE = _failure(
    None, RpcError(Code.LIMIT_EXCEEDED, f"the request is over {MOST_REQUEST_BYTES} bytes")
)

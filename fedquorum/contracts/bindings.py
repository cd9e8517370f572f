"""The contracts' addresses, calls and events, without an EVM or an ABI library."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from Crypto.Hash import keccak
from msgspec import Struct

from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.records import Settlement, Standing, UpdateHeader

_FIELD_BITS = 51
_SHAPLEY_OFFSET = 2**50


def keccak256(content: bytes) -> bytes:
    return keccak.new(data=content, digest_bits=256).digest()


def word(number: int) -> bytes:
    """An unsigned ABI word. It is also the topic of an indexed round or device."""
    return number.to_bytes(32)


@dataclass(frozen=True)
class Contract:
    name: str
    address: bytes
    abi: list[dict[str, Any]]
    bytecode: bytes
    selectors: dict[str, bytes]

    def topic(self, event: str) -> bytes:
        (inputs,) = (entry["inputs"] for entry in self.abi if entry.get("name") == event)
        return keccak256(f"{event}({','.join(field['type'] for field in inputs)})".encode())


def _load(name: str, address: int) -> Contract:
    compiled = json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
    selectors = {
        signature.partition("(")[0]: int(selector, 16).to_bytes(4)
        for signature, selector in compiled["method_identifiers"].items()
    }
    bytecode = bytes.fromhex(compiled["bytecode"].removeprefix("0x"))
    return Contract(name, address.to_bytes(20), compiled["abi"], bytecode, selectors)


# Addresses without letters are their own checksummed form, which web3 insists on.
MEMBERSHIP = _load("Membership", 0x1001)
LEDGER = _load("RoundLedger", 0x1002)
CODE_HASH = hash_of(MEMBERSHIP.bytecode + LEDGER.bytecode)

UPDATE_SEALED = LEDGER.topic("UpdateSealed")
ROUND_SEALED = LEDGER.topic("RoundSealed")
DEVICE_SETTLED = LEDGER.topic("DeviceSettled")
ROUND_SETTLED = LEDGER.topic("RoundSettled")


def membership_deployment(genesis_hash: str, validators: int, addresses: Sequence[str]) -> bytes:
    accounts = [word(int(address, 16)) for address in addresses]
    return MEMBERSHIP.bytecode + _arguments(
        bytes.fromhex(genesis_hash) + word(validators), accounts
    )


def ledger_deployment(initial_model: str) -> bytes:
    return LEDGER.bytecode + MEMBERSHIP.address.rjust(32, b"\0") + bytes.fromhex(initial_model)


def seal_call(round_number: int, headers: Mapping[int, UpdateHeader]) -> bytes:
    updates = [word(device) + bytes.fromhex(headers[device].update) for device in sorted(headers)]
    return LEDGER.selectors["seal"] + _arguments(word(round_number), updates)


def settle_call(round_number: int, settlement: Settlement) -> bytes:
    state = settlement.following
    outcomes = [
        _pack((each.standing, each.score, each.shapley + _SHAPLEY_OFFSET, each.weight, compute))
        + _pack((bandwidth, *each.criteria))
        for each, compute, bandwidth in zip(
            settlement.outcomes, state.compute_shares, state.bandwidth_shares, strict=True
        )
    ]
    fixed = word(round_number) + bytes.fromhex(state.model)
    return LEDGER.selectors["settle"] + _arguments(fixed, outcomes)


def _arguments(fixed: bytes, array: Sequence[bytes]) -> bytes:
    """Arguments of fixed size, followed by one dynamic array."""
    return b"".join((fixed, word(len(fixed) + 32), word(len(array)), *array))


def _pack(fields: Iterable[int]) -> bytes:
    packed = 0
    for place, field in enumerate(fields):
        if field >> _FIELD_BITS:
            raise RuleError(f"the settlement holds a figure that is out of range: {field}")
        packed |= field << place * _FIELD_BITS
    return word(packed)


class Log(Struct, frozen=True):
    height: int
    position: int
    """Its place among the logs of its block."""
    address: bytes
    topics: tuple[bytes, ...]
    data: bytes


class UpdateSealed(Struct, frozen=True):
    round: int
    device: int
    update_hash: str


class RoundSealed(Struct, frozen=True):
    round: int
    leader: int
    updates: int


class DeviceSettled(Struct, frozen=True):
    round: int
    device: int
    standing: Standing
    score: int
    shapley: int
    weight: int
    compute_share: int
    """For the next round, like the bandwidth share."""
    bandwidth_share: int
    criteria: tuple[int, int, int, int]


class RoundSettled(Struct, frozen=True):
    round: int
    leader: int
    model_hash: str


def update_sealed(log: Log) -> UpdateSealed:
    round_number, device, update = _unpack(log, UPDATE_SEALED, "nnh")
    return UpdateSealed(round_number, device, update.hex())


def round_sealed(log: Log) -> RoundSealed:
    return RoundSealed(*_unpack(log, ROUND_SEALED, "nnn"))


def device_settled(log: Log) -> DeviceSettled:
    fields = _unpack(log, DEVICE_SETTLED, "n" * 12)
    round_number, device, standing, score, shapley, weight, compute, bandwidth = fields[:8]
    if not 0 <= standing < len(Standing):
        raise RuleError(f"log {log.position} of block {log.height} holds an unknown standing")
    return DeviceSettled(
        round_number,
        device,
        Standing(standing),
        score,
        shapley,
        weight,
        compute,
        bandwidth,
        fields[8:],
    )


def round_settled(log: Log) -> RoundSettled:
    round_number, leader, model = _unpack(log, ROUND_SETTLED, "nnh")
    return RoundSettled(round_number, leader, model.hex())


def _unpack(log: Log, topic: bytes, kinds: str) -> tuple[Any, ...]:
    """The indexed and the other fields: `n` is a number, which fits 64 bits, and `h` a hash."""
    content = b"".join(log.topics[1:]) + log.data
    if log.topics[:1] != (topic,) or len(content) != 32 * len(kinds):
        raise RuleError(f"log {log.position} of block {log.height} is not the expected event")
    return struct.unpack(">" + kinds.replace("n", "24xq").replace("h", "32s"), content)

"""The contracts' addresses, calls and events, without an EVM or an ABI library."""

import json
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

from Crypto.Hash import keccak
from msgspec import Struct

from fedquorum.config.section import MOST_INVITED
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment, Change
from fedquorum.protocol.encoding import PROTOCOL, hash_of
from fedquorum.protocol.genesis import NO_ADDRESS, Genesis
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Settlement, Standing, UpdateHeader

FOUNDERS = (0x1003).to_bytes(20)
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

    def topic(self, event: str) -> bytes:
        (inputs,) = (entry["inputs"] for entry in self.abi if entry.get("name") == event)
        return keccak256(f"{event}({','.join(field['type'] for field in inputs)})".encode())


@dataclass(frozen=True)
class Contracts:
    """Those of one protocol."""

    protocol: int
    membership: Contract
    ledger: Contract

    @property
    def code_hash(self) -> str:
        return hash_of(self.membership.bytecode + self.ledger.bytecode)

    def data(self, genesis: Genesis) -> dict[bytes, bytes]:
        """Accounts whose code is only read."""
        members = genesis.members[: genesis.present[-1] + 1]
        keys = "".join((each.address if each.is_present else NO_ADDRESS)[2:] for each in members)
        return {} if self.protocol == 1 else {FOUNDERS: bytes.fromhex(f"00{keys}")}

    def deployments(self, genesis_hash: str, genesis: Genesis) -> dict[bytes, bytes]:
        """The creation code for each address."""
        ids = list(map(word, genesis.validators))
        roster = _arguments(
            bytes.fromhex(genesis_hash),
            ids,
            *(each.rjust(32, b"\0") for each in (FOUNDERS, self.ledger.address)),
        )
        if self.protocol == 1:
            # The first members validated, so their number said it all.
            accounts = [word(int(member.address, 16)) for member in genesis.members]
            roster = _arguments(bytes.fromhex(genesis_hash), word(len(ids)), accounts)
        membership, ledger = self.membership, self.ledger
        start = membership.address.rjust(32, b"\0") + bytes.fromhex(genesis.start.model)
        return {
            membership.address: membership.bytecode + roster,
            ledger.address: ledger.bytecode + start,
        }


@cache
def contracts_of(protocol: int) -> Contracts:
    folder = Path(__file__).parent / ("" if protocol == PROTOCOL else f"format{protocol}")

    def load(name: str, address: int) -> Contract:
        compiled = json.loads((folder / f"{name}.json").read_bytes())
        bytecode = bytes.fromhex(compiled["bytecode"].removeprefix("0x"))
        return Contract(name, address.to_bytes(20), compiled["abi"], bytecode)

    # Addresses without letters are their own checksummed form, which web3 insists on.
    return Contracts(protocol, load("Membership", 0x1001), load("RoundLedger", 0x1002))


MEMBERSHIP, LEDGER = contracts_of(PROTOCOL).membership, contracts_of(PROTOCOL).ledger
CODE_HASH = contracts_of(PROTOCOL).code_hash

_SEAL = keccak256(b"seal(uint256,(uint256,bytes32)[])")[:4]
_SEAL_AND_AMEND = keccak256(b"seal(uint256,(uint256,bytes32)[],uint256)")[:4]
_SETTLE = keccak256(b"settle(uint256,bytes32,uint256[2][])")[:4]
_SETTLE_AND_STOP = keccak256(b"settle(uint256,bytes32,uint256[2][],bool)")[:4]
_SETTLE_AND_CHANGE = keccak256(
    b"settle(uint256,bytes32,uint256[2][],bool,(uint256,address,uint256)[])"
)[:4]

DEVICE_SETTLED = LEDGER.topic("DeviceSettled")
ROUND_SETTLED = LEDGER.topic("RoundSettled")


def seal_call(
    round_number: int, headers: Mapping[int, UpdateHeader], amendment: Amendment | None = None
) -> bytes:
    updates = [word(device) + bytes.fromhex(headers[device].update) for device in sorted(headers)]
    if amendment and amendment.last_round:
        return _SEAL_AND_AMEND + _arguments(word(round_number), updates, word(amendment.last_round))
    return _SEAL + _arguments(word(round_number), updates)


def is_recorded(settlement: Settlement, device: int) -> bool:
    """Every member gets an event, unless they are too many for one transaction."""
    outcomes = settlement.outcomes
    if outcomes[device].reason == Reason.NO_MEMBER:
        return False
    return len(outcomes) <= MOST_INVITED or outcomes[device].standing != Standing.UNINVITED


def settle_call(
    round_number: int, settlement: Settlement, changes: Mapping[int, Change] = {}
) -> bytes:
    state, outcomes, last = settlement.following, [], -1
    for device in filter(partial(is_recorded, settlement), range(len(settlement.outcomes))):
        each, skipped, last = settlement.outcomes[device], device - last - 1, device
        figures = each.score, each.shapley + _SHAPLEY_OFFSET, each.weight
        outcomes.append(
            _pack((each.standing + 4 * skipped, *figures, state.compute_shares[device]))
            + _pack((state.bandwidth_shares[device], *each.criteria))
        )
    arguments = word(round_number), bytes.fromhex(state.model), outcomes
    if changes:
        rows = [
            word(d) + word(int(each.address, 16)) + word(each.role) for d, each in changes.items()
        ]
        return _SETTLE_AND_CHANGE + _arguments(*arguments, word(state.stopped), rows)
    if state.stopped:
        return _SETTLE_AND_STOP + _arguments(*arguments, word(True))
    return _SETTLE + _arguments(*arguments)


def _arguments(*arguments: bytes | list[bytes]) -> bytes:
    """Each is a word, or a dynamic array of items of fixed size."""
    head, tail = b"", b""
    for argument in arguments:
        if isinstance(argument, list):
            head += word(32 * len(arguments) + len(tail))
            tail += b"".join((word(len(argument)), *argument))
        else:
            head += argument
    return head + tail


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


def events_in(logs: Iterable[Log], protocol: int) -> dict[str, list[list[Any]]]:
    """For each kind of event: the names of its fields, and then a row for each one emitted."""
    tables: dict[str, list[list[Any]]] = {}
    kinds = _events_of(protocol)
    for log in logs:
        if log.topics[0] not in kinds:
            raise RuleError(f"log {log.position} of block {log.height} is no known event")
        name, fields = kinds[log.topics[0]]
        content, row = BytesIO(b"".join(log.topics[1:]) + log.data), list[Any]()
        for field in fields:
            kind, _, count = field["type"].rstrip("]").partition("[")
            words = [content.read(32) for _ in range(int(count or 1))]
            numbers = [int.from_bytes(each, signed=True) for each in words]
            text = "0x" + words[0][12 if kind == "address" else 0 :].hex()
            row.append((numbers if count else numbers[0]) if "int" in kind else text)
        tables.setdefault(name, [[field["name"] for field in fields]]).append(row)
    return tables


@cache
def _events_of(protocol: int) -> dict[bytes, tuple[str, list[dict[str, Any]]]]:
    return {
        contract.topic(entry["name"]): (entry["name"], entry["inputs"])
        for contract in (contracts_of(protocol).membership, contracts_of(protocol).ledger)
        for entry in contract.abi
        if entry["type"] == "event"
    }


def _unpack(log: Log, topic: bytes, kinds: str) -> tuple[Any, ...]:
    """The indexed and the other fields: `n` is a number, which fits 64 bits, and `h` a hash."""
    content = b"".join(log.topics[1:]) + log.data
    if log.topics[:1] != (topic,) or len(content) != 32 * len(kinds):
        raise RuleError(f"log {log.position} of block {log.height} is not the expected event")
    return struct.unpack(">" + kinds.replace("n", "24xq").replace("h", "32s"), content)

# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title Membership
@notice Who was a member of one run in which rounds. A device's number is its id.
"""

# Role: 0 has left, 1 device, 2 validator. The round is the first in which that holds.
event MemberChanged:
    round: indexed(uint256)
    device: indexed(uint256)
    account: address
    role: uint256

MOST_VALIDATORS: constant(uint256) = 64
ADDRESS_BYTES: constant(uint256) = 20
VALIDATOR: constant(uint256) = 2

genesis_hash: public(immutable(bytes32))
founders: immutable(address)
ledger: immutable(address)

# How many ids have been given out, to present and former members.
member_count: public(uint256)
validator_count: public(uint256)
# The last round of a member that has left, and otherwise zero.
last_round: public(HashMap[uint256, uint256])
joined: HashMap[uint256, uint256]
keys: HashMap[uint256, address]
# A validator's number plus one, so that zero means "no validator".
places: HashMap[address, uint256]


@deploy
def __init__(
    genesis: bytes32, validators: DynArray[uint256, MOST_VALIDATORS], roll: address, writer: address
):
    """
    @param genesis The hash of the run's genesis.
    @param validators Their ids.
    @param roll An account whose code is a STOP and then every founder's address, in the order of
           their ids. To store thousands of addresses one by one would take many seconds.
    @param writer The RoundLedger, which alone may change a member.
    """
    assert len(validators) != 0, "Membership: no validator"
    genesis_hash = genesis
    founders = roll
    ledger = writer
    self.member_count = roll.codesize // ADDRESS_BYTES
    self.validator_count = len(validators)
    for device: uint256 in validators:
        self.places[self._key(device)] = device + 1


@internal
@view
def _key(device: uint256) -> address:
    if self.keys[device] != empty(address) or device >= founders.codesize // ADDRESS_BYTES:
        return self.keys[device]
    account: Bytes[ADDRESS_BYTES] = slice(founders.code, 1 + ADDRESS_BYTES * device, 20)
    return convert(convert(account, uint256), address)


@internal
@view
def _first_round(device: uint256) -> uint256:
    if self._key(device) == empty(address):
        return 0
    return max(1, self.joined[device])


@external
def change(round: uint256, device: uint256, account: address, role: uint256):
    """
    @notice Record what a member is from a round on.
    """
    assert msg.sender == ledger, "Membership: not the ledger"
    assert self.last_round[device] == 0, "Membership: it has left"
    before: address = self._key(device)
    if before == empty(address):
        self.joined[device] = round
        self.member_count = max(self.member_count, device + 1)
    elif self.places[before] != 0:
        self.places[before] = 0
        self.validator_count -= 1
    self.keys[device] = account
    if role == 0:
        self.last_round[device] = round - 1
    elif role == VALIDATOR:
        self.places[account] = device + 1
        self.validator_count += 1
    log MemberChanged(round=round, device=device, account=account, role=role)


@external
@view
def members(device: uint256) -> address:
    """
    @notice The address of a member's latest key.
    """
    assert device < self.member_count, "Membership: unknown device"
    return self._key(device)


@external
@view
def first_round(device: uint256) -> uint256:
    """
    @notice Zero for a device that has not joined.
    """
    return self._first_round(device)


@external
@view
def is_member(device: uint256, round: uint256) -> bool:
    first: uint256 = self._first_round(device)
    last: uint256 = self.last_round[device]
    return first != 0 and first <= round and (last == 0 or round <= last)


@external
@view
def validator_number(account: address) -> uint256:
    """
    @notice The device number of a present validator. Reverts for any other account.
    """
    place: uint256 = self.places[account]
    assert place != 0, "Membership: not a validator"
    return place - 1

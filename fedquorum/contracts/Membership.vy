# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title Membership
@notice The members of one run, as its genesis fixes them. A device's number is its place in
        this list, and the first `validator_count` members validate.
"""

MOST_MEMBERS: constant(uint256) = 1024

genesis_hash: public(immutable(bytes32))
member_count: public(immutable(uint256))
validator_count: public(immutable(uint256))

members: public(DynArray[address, MOST_MEMBERS])
# A validator's number plus one, so that zero means "no validator".
places: HashMap[address, uint256]


@deploy
def __init__(genesis: bytes32, validators: uint256, accounts: DynArray[address, MOST_MEMBERS]):
    """
    @param genesis The hash of the run's first genesis.
    @param validators How many members, from the first on, validate.
    @param accounts Every member's address, in order.
    """
    assert validators != 0 and validators <= len(accounts), "Membership: bad validator count"
    genesis_hash = genesis
    member_count = len(accounts)
    validator_count = validators
    self.members = accounts
    for device: uint256 in range(validators, bound=MOST_MEMBERS):
        self.places[accounts[device]] = device + 1


@external
@view
def validator_number(account: address) -> uint256:
    """
    @notice The device number of a validator. Reverts for any other account.
    """
    place: uint256 = self.places[account]
    assert place != 0, "Membership: not a validator"
    return place - 1

# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title Membership
@notice The members of one run, as its genesis fixes them. A device's number is its id.
"""

MOST_MEMBERS: constant(uint256) = 1024
MOST_VALIDATORS: constant(uint256) = 64

genesis_hash: public(immutable(bytes32))
member_count: public(immutable(uint256))
validator_count: public(immutable(uint256))

# A run of an earlier protocol keeps its storage, so new variables go after these.
members: public(DynArray[address, MOST_MEMBERS])
# A validator's number plus one, so that zero means "no validator".
places: HashMap[address, uint256]


@deploy
def __init__(
    genesis: bytes32,
    validators: DynArray[uint256, MOST_VALIDATORS],
    accounts: DynArray[address, MOST_MEMBERS],
):
    """
    @param genesis The hash of the run's genesis.
    @param validators Their ids.
    @param accounts Every member's address, in the order of their ids.
    """
    assert len(validators) != 0, "Membership: no validator"
    genesis_hash = genesis
    member_count = len(accounts)
    validator_count = len(validators)
    self.members = accounts
    for device: uint256 in validators:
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

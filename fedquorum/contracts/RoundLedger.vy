# pragma version 0.4.3
# pragma evm-version shanghai
"""
@title RoundLedger
@notice Records each round's seal and then its settlement, as events by round and device.
        Fractions are integers out of 10**9.
@dev Validators check a settlement's figures before they vote for its block; repeating that
     here would put the EVM's arithmetic on every round's critical path. `closeness` lets
     anyone recompute the scores.
"""


interface Membership:
    def member_count() -> uint256: view
    def validator_number(account: address) -> uint256: view
    def change(round: uint256, device: uint256, account: address, role: uint256): nonpayable


struct Update:
    device: uint256
    content_hash: bytes32


struct Change:
    device: uint256
    account: address
    role: uint256


event UpdateSealed:
    round: indexed(uint256)
    device: indexed(uint256)
    update_hash: bytes32


event RoundSealed:
    round: indexed(uint256)
    leader: uint256
    updates: uint256


# Standing: 0 uninvited, 1 missing, 2 left out, 3 selected. The shares are the next round's.
event DeviceSettled:
    round: indexed(uint256)
    device: indexed(uint256)
    standing: uint256
    score: uint256
    shapley: int256
    weight: uint256
    compute_share: uint256
    bandwidth_share: uint256
    criteria: uint256[4]


event RoundSettled:
    round: indexed(uint256)
    leader: uint256
    model_hash: bytes32


event RoundsAmended:
    round: indexed(uint256)
    last_round: uint256


MOST_ROWS: constant(uint256) = 1024
MOST_CHANGES: constant(uint256) = 16
CRITERIA: constant(uint256) = 4
ONE: constant(uint256) = 10**9
PRECISION: constant(uint256) = 10**18
# Within these two bounds, no step of `closeness` overflows.
LARGEST_INPUT: constant(uint256) = 10**15
LARGEST_WEIGHT_RATIO: constant(uint256) = 10**6

FIELDS: constant(uint256) = 5
FIELD_BITS: constant(uint256) = 51
FIELD: constant(uint256) = 2**51 - 1
SHAPLEY_OFFSET: constant(int256) = 2**50

membership: public(immutable(Membership))

# A run of an earlier protocol keeps its storage, so new variables go last.
# Seals and settlements so far: odd while a round is sealed and not yet settled.
steps: uint256
models: HashMap[uint256, bytes32]
# The sums of the weights, five devices to a word, which saves four of five writes.
weight_sums: HashMap[uint256, uint256]
total_weight: uint256


@deploy
def __init__(members: Membership, initial_model: bytes32):
    """
    @param members The Membership contract.
    @param initial_model The hash of the model before round 1.
    """
    membership = members
    self.models[0] = initial_model


@external
def seal(round: uint256, updates: DynArray[Update, MOST_ROWS], last_round: uint256 = 0):
    """
    @notice Fix the updates of the next round. Only a validator may.
    @param updates At most one for each device, in device order.
    @param last_round The run's new last round, if this block holds an amendment of it.
    """
    leader: uint256 = staticcall membership.validator_number(msg.sender)
    assert self.steps + 2 == 2 * round, "RoundLedger: not the next seal"
    self.steps = 2 * round - 1
    if last_round != 0:
        assert last_round >= round, "RoundLedger: last round has passed"
        log RoundsAmended(round=round, last_round=last_round)
    lowest: uint256 = 0
    for update: Update in updates:
        assert update.device >= lowest, "RoundLedger: devices out of order"
        lowest = update.device + 1
        log UpdateSealed(round=round, device=update.device, update_hash=update.content_hash)
    assert lowest <= staticcall membership.member_count(), "RoundLedger: unknown device"
    log RoundSealed(round=round, leader=leader, updates=len(updates))


@external
def settle(
    round: uint256,
    model: bytes32,
    outcomes: DynArray[uint256[2], MOST_ROWS],
    stops: bool = False,
    changes: DynArray[Change, MOST_CHANGES] = [],
):
    """
    @notice Record what the sealed round decided. Only a validator may.
    @param model The hash of the model after the round.
    @param outcomes For each device in turn, the ten figures of `DeviceSettled` in their order: five
           to a word, 51 bits each, from the low end. 2**50 is added to the Shapley value,
           and to the standing 4 for each device that is skipped before this one.
           Every device stores every transaction, and packing makes this one a fifth the size.
    @param stops Whether the run stops early, with this round.
    @param changes What members are from the next round on, as the round's seal has approved.
    """
    leader: uint256 = staticcall membership.validator_number(msg.sender)
    assert self.steps + 1 == 2 * round, "RoundLedger: not the sealed round"
    self.steps = 2 * round
    self.models[round] = model
    if stops:
        log RoundsAmended(round=round, last_round=round)
    device: uint256 = 0
    place: uint256 = 0
    packed: uint256 = 0
    total: uint256 = 0
    for words: uint256[2] in outcomes:
        first: uint256 = words[0]
        second: uint256 = words[1]
        device = unsafe_add(device, (first & FIELD) >> 2)
        weight: uint256 = (first >> 3 * FIELD_BITS) & FIELD
        log DeviceSettled(
            round=round,
            device=device,
            standing=first & 3,
            score=(first >> FIELD_BITS) & FIELD,
            shapley=unsafe_sub(convert((first >> 2 * FIELD_BITS) & FIELD, int256), SHAPLEY_OFFSET),
            weight=weight,
            compute_share=first >> 4 * FIELD_BITS,
            bandwidth_share=second & FIELD,
            criteria=[
                (second >> FIELD_BITS) & FIELD,
                (second >> 2 * FIELD_BITS) & FIELD,
                (second >> 3 * FIELD_BITS) & FIELD,
                second >> 4 * FIELD_BITS,
            ],
        )
        if unsafe_div(device, FIELDS) != place:
            if packed != 0:
                self.weight_sums[place] += packed
            place = unsafe_div(device, FIELDS)
            packed = 0
        packed |= weight << unsafe_mul(FIELD_BITS, device % FIELDS)
        total = unsafe_add(total, weight)
        device = unsafe_add(device, 1)
    assert device <= staticcall membership.member_count(), "RoundLedger: unknown device"
    self.weight_sums[place] += packed
    self.total_weight += total
    for each: Change in changes:
        extcall membership.change(round + 1, each.device, each.account, each.role)
    log RoundSettled(round=round, leader=leader, model_hash=model)


@external
@view
def latest_round() -> uint256:
    """
    @notice The last round that was settled; 0 before the first.
    """
    return self.steps // 2


@external
@view
def model_hash(round: uint256) -> bytes32:
    """
    @notice The SHA-256 of the model after a settled round. Round 0 gives the initial model.
    """
    assert round <= self.steps // 2, "RoundLedger: round not settled"
    return self.models[round]


@external
@view
def contribution(device: uint256) -> uint256:
    """
    @notice The device's part of all the weight that was given, out of 10**9 and rounded down.
    """
    assert device < staticcall membership.member_count(), "RoundLedger: unknown device"
    weight: uint256 = (self.weight_sums[device // FIELDS] >> FIELD_BITS * (device % FIELDS)) & FIELD
    return weight * ONE // max(self.total_weight, 1)


@external
@pure
def closeness(
    rows: DynArray[uint256[CRITERIA], MOST_ROWS], weights: uint256[CRITERIA]
) -> DynArray[uint256, MOST_ROWS]:
    """
    @notice Each row's TOPSIS-VIKOR closeness, out of 10**9.
    @dev The steps of fedquorum.scoring.topsis_vikor, rounding included: change both or neither.
    @param rows Criteria up to 10**15, where larger is better.
    @param weights From 1 to 10**15, and none over a million times another.
    """
    lightest: uint256 = min(min(weights[0], weights[1]), min(weights[2], weights[3]))
    assert lightest != 0, "RoundLedger: weight out of range"
    scaled: uint256[CRITERIA] = empty(uint256[CRITERIA])
    lengths: uint256[CRITERIA] = empty(uint256[CRITERIA])
    for column: uint256 in range(CRITERIA):
        assert weights[column] <= LARGEST_INPUT, "RoundLedger: weight out of range"
        assert weights[column] <= lightest * LARGEST_WEIGHT_RATIO, "RoundLedger: weight out of range"
        scaled[column] = weights[column] * PRECISION // lightest
        squares: uint256 = 0
        for index: uint256 in range(len(rows), bound=MOST_ROWS):
            criterion: uint256 = rows[index][column]
            assert criterion <= LARGEST_INPUT, "RoundLedger: criterion out of range"
            squares += criterion * criterion
        # A column of zeros stays zeros, whatever it is divided by.
        lengths[column] = max(isqrt(squares * PRECISION**2), 1)

    result: DynArray[uint256, MOST_ROWS] = []
    for row: uint256[CRITERIA] in rows:
        point: uint256[CRITERIA] = empty(uint256[CRITERIA])
        gap_sum: uint256 = 0
        widest_gap: uint256 = 0
        gain_sum: uint256 = 0
        least_gain: uint256 = max_value(uint256)
        for column: uint256 in range(CRITERIA):
            normalised: uint256 = row[column] * PRECISION**2 // lengths[column]
            point[column] = normalised
            gap: uint256 = scaled[column] * (PRECISION - normalised) // PRECISION
            gain: uint256 = scaled[column] * normalised // PRECISION
            gap_sum += gap
            widest_gap = max(widest_gap, gap)
            gain_sum += gain
            least_gain = min(least_gain, gain)
        to_best: uint256 = self._distance(scaled, point, gap_sum, widest_gap)
        to_worst: uint256 = self._distance(scaled, point, gain_sum, least_gain)
        result.append(to_worst * ONE // (to_best + to_worst))
    return result


@internal
@pure
def _distance(
    weights: uint256[CRITERIA], point: uint256[CRITERIA], utility: uint256, regret: uint256
) -> uint256:
    """
    @dev A negative difference wraps around, and its square wraps back to the true square.
    """
    total: uint256 = 0
    for column: uint256 in range(CRITERIA):
        from_utility: uint256 = unsafe_sub(utility, point[column])
        from_regret: uint256 = unsafe_sub(regret, point[column])
        total += weights[column] * (
            unsafe_mul(from_utility, from_utility) + unsafe_mul(from_regret, from_regret)
        )
    return isqrt(total // (2 * PRECISION))

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedquorum.scoring.allocation import with_ceiling, with_floor
from fedquorum.scoring.fixed import LIMIT, ONE, apportion, lower_median, to_fixed
from fedquorum.scoring.seeds import derive_seed

CLAIMS = st.lists(st.integers(0, 5) | st.integers(0, LIMIT), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("value", "fixed"),
    [
        (0.3, 300_000_000),
        (-1.6e-9, -2),
        (1e300, LIMIT),
        (float("inf"), LIMIT),
        (float("-inf"), -LIMIT),
        (float("nan"), LIMIT),
    ],
)
def test_to_fixed_rounds_and_saturates(value, fixed):
    assert to_fixed(value) == fixed


def test_the_lower_median():
    assert [lower_median(values) for values in ([7], [9, 1], [3, 1, 2], [4, 1, 3, 2])] == [
        7,
        1,
        2,
        2,
    ]


def test_the_largest_remainders_are_rounded_up():
    assert apportion([5, 3, 1], 4) == [2, 1, 1]
    assert apportion([1, 1, 1], 10) == apportion([0, 0, 0], 10) == [4, 3, 3]


@given(CLAIMS.filter(any))
def test_parts_sum_to_one_and_lie_next_to_their_quotas(claims):
    parts = apportion(claims)
    assert sum(parts) == ONE
    for part, claim in zip(parts, claims, strict=True):
        assert abs(part - Fraction(claim * ONE, sum(claims))) < 1


def test_raising_one_part_can_push_another_to_the_floor():
    assert with_floor([0, 10, 30, 60], 100, 10) == [10, 10, 27, 53]


def test_capping_one_part_can_push_another_to_the_ceiling():
    assert with_ceiling([70, 20, 6, 4], 300, 100) == [100, 100, 60, 40]


@given(CLAIMS, st.integers(0, 100))
def test_bounds_hold_and_a_second_division_changes_nothing(claims, percent):
    floor = ONE * percent // 100 // len(claims)
    parts = with_floor(claims, ONE, floor)
    assert sum(parts) == ONE
    assert min(parts) >= floor
    assert with_floor(parts, ONE, floor) == parts

    total = ONE * len(claims) * percent // 100
    parts = with_ceiling([claim + 1 for claim in claims], total, ONE)
    assert sum(parts) == total
    assert max(parts) <= ONE


def test_seeds_are_the_first_63_bits_of_a_hash():
    # printf 7/invitation/2/3 | sha256sum
    assert derive_seed(7, "invitation", 2, 3) == 0x102D6E953E068704 >> 1

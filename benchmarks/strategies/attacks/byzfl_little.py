"""ByzFL's A Little Is Enough, which tunes its factor against the rule in each round."""

from byzfl import Optimal_ALittleIsEnough
from known_rule import aggregate, disguised

attack = Optimal_ALittleIsEnough(aggregate, pre_agg_list=[], f=3, evals=12, delta=1.0)


def forge(own, honest):
    return disguised(attack(honest), own, honest)

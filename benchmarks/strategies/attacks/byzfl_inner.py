"""ByzFL's inner product manipulation, which tunes its factor against the rule in each round."""

from byzfl import Optimal_InnerProductManipulation
from known_rule import aggregate, disguised

attack = Optimal_InnerProductManipulation(aggregate, pre_agg_list=[], f=3, evals=12, delta=1.0)


def forge(own, honest):
    return disguised(attack(honest), own, honest)

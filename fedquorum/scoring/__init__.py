"""Pure maths: rankings, Shapley values, heterogeneity grades and allocation."""

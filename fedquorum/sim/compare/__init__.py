"""Strategies x scenarios x seeds: run, keep, tabulate and plot them."""

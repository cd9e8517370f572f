"""The exchangeable parts of a strategy, a module for each kind.

A released part never changes its meaning, as stored runs name it. A new rule gets a new name.
"""

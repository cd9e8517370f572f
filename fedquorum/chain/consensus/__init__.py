"""PBFT, and the set of validators that runs it."""

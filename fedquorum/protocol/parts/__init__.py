"""The exchangeable parts of a strategy, a module for each kind."""

"""A deterministic fault simulator: the real node code under a virtual clock and a hostile network.

One seed gives one schedule. Keys, signatures, SQLite and the round's rules are real; the EVM and
PyTorch have cheap stand-ins.
"""

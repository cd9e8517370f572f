"""Format 1: all in which its geneses and blocks differ from today's. Never edit what it accepts.

Its compiled contracts are in `contracts/format1`. Its parts are today's parts of the same names,
with the constants that are written down here; stored runs of every preset hold them to that.
"""

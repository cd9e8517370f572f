"""Every command, as a function.

`runs`, `comparisons`, `reading`, `predicting`, `hosts` and `starter` do the work in the calling
process, and the command line calls them. `library` offers them to scripts and notebooks as
`fedquorum.run` and so on, through `child` where they would fork or load PyTorch. A function imports
what it needs when it runs, so that bad input is refused at once.
"""

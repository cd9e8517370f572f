"""Ways to run a network: local processes, one process, staged faults and comparisons."""

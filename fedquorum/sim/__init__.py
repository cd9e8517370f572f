"""What only experiments need: the simulator, attacks, staged faults and comparisons."""

"""Keys, blocks, PBFT, the EVM and their storage."""

"""What real networks need: keys, cards, the genesis, a party's process and the local launcher."""

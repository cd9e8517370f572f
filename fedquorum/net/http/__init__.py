"""HTTP: a validator's blob service, and every node's client of it."""

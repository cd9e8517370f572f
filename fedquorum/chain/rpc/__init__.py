"""Read-only Ethereum JSON-RPC over a store."""

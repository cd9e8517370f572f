"""Brokers, connections, TLS and blob transfer. It moves signed bytes, and knows no rounds."""

"""Federated learning in which no party has to be trusted."""

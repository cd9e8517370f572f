"""A network across hosts: each party has its own key, data and process."""

"""SQL that is compiled once, for the hot path. Only `queue/` and the `store.py` files use it."""

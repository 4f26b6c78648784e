"""The `runagents` process: its threads, and what supervises them."""

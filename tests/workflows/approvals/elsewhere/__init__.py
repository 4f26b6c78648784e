"""A project unlike the default one: its own user model, and several databases."""

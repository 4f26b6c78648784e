"""What operators do to work: each action once, on one row or on any number."""

"""Stored task errors name this package, so it re-exports the app's errors."""

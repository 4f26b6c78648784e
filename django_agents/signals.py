"""Signals that each process of `runagents` that runs work sends, isolated ones included.

Async receivers run on the process's event loop. A receiver's error is logged, and stops nothing.
"""

from django.dispatch import Signal

__all__ = ["worker_started", "worker_stopping"]

worker_started = Signal()
"""Sent before the process takes any work."""

worker_stopping = Signal()
"""Sent when its work has ended or has been released, just before it exits."""

"""Callbacks that run at a time, after a delay, on a cron or at an interval."""

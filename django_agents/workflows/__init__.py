"""Processes written as one method, whose steps are recorded and replayed."""

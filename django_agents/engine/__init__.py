"""The alarm loop. It knows nothing of what its alarms carry.

Locks are always taken in this order, so that they cannot deadlock:
a run (a parent before its child) or an agent, then an approval or a fiber, then alarms, then lanes.
"""

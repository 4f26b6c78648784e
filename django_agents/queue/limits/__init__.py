"""Rate and concurrency limits.

Work asks for a *permit* just before each attempt. Permits are counted in a *bucket*, one for each
limit and key, under that row's lock. Work that is refused leaves an alarm in the state LIMITED,
which no poll reads. The invariant: a bucket with such alarms has a time at which it is looked at.
"""

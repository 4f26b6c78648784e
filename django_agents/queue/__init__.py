"""The table of alarms: claiming, lanes, fences and commits. It does not know what alarms carry.

One call takes its locks in this order: a run (a parent before its child) or an agent, an approval,
a fiber or a task, alarms, lanes. A caller's transaction may make several calls, in any order, so
a worker's own transactions and steps that change agent state roll back and retry rather than wait.
"""

"""The sending side of live updates. `django_agents.sockets` is the receiving side.

Each web process with sockets runs one reader, which records the instances that it watches. A sender
writes frames to those readers' outbox in its own transaction, and notifies them after the commit.
"""

"""The sending side of live updates. `django_agents.sockets` is the receiving side.

Each web process that has sockets runs one reader, which says what instances it watches. A sender
mails its frames to those readers, in its own transaction, and rings them after the commit.
"""

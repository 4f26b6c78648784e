"""The pages on which people decide: in the admin, and through `django_agents.urls`."""

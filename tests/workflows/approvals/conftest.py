import pytest
from django.contrib.auth.models import Group, Permission, User

from tests.workflows.scripting import desk, play, workflow

__all__ = ["desk", "play", "workflow"]


@pytest.fixture
def hire(db):
    """Make a user, who is named after a role."""

    def hire(role, *, group=None, may=None, **fields):
        user = User.objects.create(username=role, **{"email": f"{role}@example.com", **fields})
        if group:
            user.groups.add(Group.objects.get_or_create(name=group)[0])
        if may:
            user.user_permissions.add(Permission.objects.get(codename=may))
        return user

    return hire


@pytest.fixture
def ask(workflow, play):
    """Start a run that waits for one approval and returns the decision. Gives that approval."""

    def ask(**terms):
        def asking(self, event, step):
            return vars(step.wait_for_approval(**{"title": "Refund", **terms}))

        return play(
            workflow(asking, forms=[terms["form"]] if "form" in terms else [])
        ).approvals.get()

    return ask

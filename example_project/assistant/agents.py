"""A conversation for each user. `ChatAgent` keeps it, and runs a workflow for each question."""

from contextlib import suppress
from typing import Any

import pydantic_ai
from django.conf import settings
from django.db.models.signals import post_delete
from django.dispatch import receiver
from pydantic_ai.capabilities import ResolveModelId
from pydantic_ai.models import Model

from assistant import tools
from django_agents import ApprovalNotPending, Retry, RpcError, current, rpc
from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability
from django_agents.models import Approval

INSTRUCTIONS = (
    "You help a customer of Kiln & Co., a pottery shop, with their orders. Be brief, and write "
    "plain text without Markdown. Look orders up; never guess. Staff decide on refunds and may "
    "change the amount, so report what the tool says, not what you asked for."
)
LABELS = {
    "list_orders": "Looking up your orders",
    "refund_order": "Asking for a refund",
    "withdraw_refund": "Withdrawing your request",
}


def is_configured() -> bool:
    return bool(settings.OPENAI_BASE_URL and settings.OPENAI_MODEL)


def find_model(*_: Any) -> Model:
    if not is_configured():
        raise pydantic_ai.UserError("The worker has no model set up.")
    from assistant import model

    return model.from_settings()


support = pydantic_ai.Agent(
    "from the settings",
    name="support",
    deps_type=int,
    instructions=INSTRUCTIONS,
    tools=tools.TOOLS,
    retries=3,
    model_settings={"max_tokens": 4_000},
    capabilities=[ResolveModelId(find_model), DjangoDurability(approval=tools.ask_the_customer)],
)


class Assistant(ChatAgent):
    """Its name is the user's primary key."""

    agent = support
    retry = Retry(3, delay=2)
    idle_timeout = 45
    max_question = 2_000
    max_history = 50_000

    def can_connect(self, user: Any, scope: Any) -> bool:
        return bool(user.is_authenticated) and self.name == str(user.pk)

    def get_run_options(self) -> dict[str, Any]:
        return {"deps": int(self.name), "usage_limits": pydantic_ai.UsageLimits(request_limit=8)}

    def describe_call(self, tool: str, arguments: dict[str, Any], result: Any) -> dict[str, Any]:
        label = LABELS.get(tool, "Trying something")
        return {"label": label, "outcome": result if tool == "refund_order" else None}

    @rpc
    def decide(self, approval_id: object, is_wanted: object) -> None:
        """The customer's answer to `ask_the_customer`."""
        if type(approval_id) is not int or type(is_wanted) is not bool:
            raise RpcError("Give the id of a request, and true or false.")
        user = current().user
        for approval in Approval.objects.filter(pk=approval_id, run__in=self.get_workflows()):
            with suppress(ApprovalNotPending):  # A second click, or another tab.
                approval.approve(by=user) if is_wanted else approval.reject(by=user)


@receiver(post_delete, sender=settings.AUTH_USER_MODEL)
def forget_conversation(instance: Any, **_: Any) -> None:
    Assistant(str(instance.pk)).destroy()

"""The queries on conversations."""

from collections.abc import Iterator

from django_agents.chat.models import ChatMessage
from django_agents.core import plain_json
from django_agents.core.address import Address
from django_agents.database.models import Rows, owned_by
from django_agents.live.models import StreamHead, StreamPart

PAGE = 50


def messages_of(address: Address) -> Rows[ChatMessage]:
    return ChatMessage.objects.filter(**owned_by(address))


def answer_of(workflow_id: str) -> ChatMessage | None:
    return ChatMessage.objects.filter(workflow_id=workflow_id, role="assistant").first()


def open_answer(workflow_id: str) -> Rows[ChatMessage]:
    return ChatMessage.objects.filter(workflow_id=workflow_id, role="assistant", status="open")


def newest_first(address: Address, before: int) -> Iterator[ChatMessage]:
    newest = messages_of(address).order_by("-id")
    while page := list(newest.filter(pk__lt=before)[:PAGE]):
        yield from page
        if len(page) < PAGE:
            return
        before = page[-1].pk


def streamed_text(answer: ChatMessage, address: Address, step: str) -> str:
    """What the model has sent in its latest call, unless the answer has that already."""
    unsaved = {}
    for head in StreamHead.objects.filter(agent_id=address.id):
        source = plain_json.decode(head.encoded_source)
        is_ours = (source.get("workflow_id"), source.get("step")) == (answer.workflow_id, step)
        if is_ours and source["occurrence"] >= answer.model_calls:
            unsaved[source["occurrence"]] = head
    if not unsaved:
        return ""
    head = unsaved[max(unsaved)]
    parts = StreamPart.objects.filter(head_id=head.pk, generation=head.generation).order_by("start")
    return "".join(plain_json.decode(line) for part in parts for line in part.text.split("\n"))


def erase(address: Address) -> None:
    for ids in messages_of(address).id_pages():
        ChatMessage.objects.erase_ids(ids)

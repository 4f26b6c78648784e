"""The conversations that 0.2 stored are shown as they were, and their open answers finish."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.agent.probes import own_classes
from tests.compatibility import dump, programs

__all__ = ["own_classes"]

pytestmark = [pytest.mark.slow, pytest.mark.each_database]

PROGRAM = "tests.compatibility.v0_2.chat_program"
PATH = Path(__file__).with_name("chat.jsonl")


@pytest.fixture
def program(own_classes, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    pytest.importorskip("pydantic_ai")
    with programs.imported(PROGRAM) as program:
        yield program


@pytest.fixture
def facts(program, transactional_db):
    return dump.load_and_migrate("0004_backfill", PATH)


def test_stored_conversations_go_on(program, facts, agents):
    agents.travel_to(datetime.fromisoformat(facts["made_at"]) + timedelta(hours=2))
    long, failed, refund = map(program.KeptChat, ["long", "failed", "refund"])
    finished = [
        ("Where is it?", "complete", ["look_up complete", "Re: In Oslo"]),
        ("Tell a story", "stopped", ["Once upon"]),
    ]

    assert long.ask("Where is it?", key="first") == facts["keyed"]
    assert exchanges(long) == [
        *finished,
        ("Pack it", "running", ["pack running"]),
        ("Thanks", "queued", []),
    ]
    assert exchanges(failed) == [("Fail", "errored", [])]
    assert last_answer(failed)["error"] == "The kept chat failed."
    assert exchanges(refund) == [("Refund it", "waiting", ["refund running"])]
    assert len(last_answer(refund)["approvals"]) == 1

    failed.get_workflow(last_answer(failed)["workflow_id"]).retry()
    refund.approve_workflow(last_answer(refund)["workflow_id"])
    agents.drain()

    assert exchanges(long) == [
        *finished,
        ("Pack it", "complete", ["pack complete", "Re: Packed"]),
        ("Thanks", "complete", ["Re: Thanks"]),
    ]
    assert exchanges(failed) == [("Fail", "complete", ["Re: Fail"])]
    assert last_answer(failed)["error"] is None
    assert exchanges(refund) == [("Refund it", "complete", ["refund complete", "Re: Refunded"])]
    # Nothing that was recorded ran again, and the model was given the stored history.
    assert sorted(program.tool_calls) == [("pack", 7), ("refund", 7)]
    history = ["Where is it?", "look_up", "In Oslo", "Re: In Oslo", "Tell a story", "Once upon"]
    history += ["Pack it", "pack", "Packed"]
    assert sorted(program.model_calls) == [
        ["Fail"],
        ["Refund it", "refund", "Refunded"],
        history,
        [*history, "Re: Packed", "Thanks"],
    ]


def last_answer(chat):
    return chat.messages()["messages"][-1]


def exchanges(chat):
    """Each question, with the status and the parts of its answer."""
    messages = chat.messages()["messages"]
    return [
        (*texts(question), answer["status"], texts(answer))
        for question, answer in zip(messages[::2], messages[1::2], strict=True)
    ]


def texts(message):
    return [part.get("text") or f"{part['name']} {part['status']}" for part in message["parts"]]

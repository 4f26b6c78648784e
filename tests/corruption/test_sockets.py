"""A damaged row costs at most the clients of its own instance their socket, and they resume."""

import pytest

from django_agents.models import AgentInstance, Frame, SentEvent, StreamHead, StreamPart, Watch
from django_agents.sockets import codes
from django_agents.sockets.snapshots import Resume, Snapshot
from tests.corruption import scene
from tests.live.conftest import sockets

__all__ = ["sockets"]

CUT = '{"cut'


@pytest.mark.parametrize("mail", ["no-spaces", "event/x  {}", "state  ", "nothing/known/1  "])
def test_damaged_mail_closes_only_the_sockets_of_its_instance(sockets, caplog, mail):
    victim, bystander = scene.Fragile("victim"), scene.Fragile("bystander")
    victim.set_state({})
    hurt, spared = sockets.greeted(victim), sockets.greeted(bystander)
    AgentInstance.objects.update(encoded_state=CUT)
    watch = Watch.objects.get(agent_id=victim._address.id)

    Frame.objects.create(reader=watch.reader, agent_id=watch.agent_id, text=mail)
    bystander.broadcast({"type": "hello"})

    assert hurt.rest()[1].code == codes.TRY_AGAIN
    assert spared.so_far(bystander) == [{"type": "hello"}]
    assert "Fragile/victim" in caplog.text
    victim.set_state({"n": 1})
    assert sockets.greeted(victim).greeting[-1]["state"] == {"n": 1}


def test_a_damaged_event_is_a_gap(agents, caplog):
    agent = scene.Fragile()
    for _ in range(2):
        agent.run_workflow(scene.FragileFlow).deliver_event("early")
    agents.drain()
    SentEvent.objects.filter(seq=1).update(text=CUT)

    missed = Snapshot(agent, Resume(after=0)).missed

    assert missed == ['{"type":"gap","after":0,"seq":1}', SentEvent.objects.get(seq=2).text]
    assert "event 1, which is damaged" in caplog.text


@pytest.mark.parametrize(
    ("table", "column"), [(StreamHead, "encoded_source"), (StreamPart, "text")]
)
def test_a_damaged_stream_is_a_gap(agents, caplog, table, column):
    agent = scene.Fragile()
    agent.queue(agent.tell)
    agents.drain()
    head = StreamHead.objects.get()
    table.objects.update(**{column: CUT})

    missed = Snapshot(agent, Resume(streams={head.pk: (head.generation, 0)})).missed

    assert missed == [f'{{"type":"gap","stream":"{head}","index":1}}']
    assert "which is damaged" in caplog.text

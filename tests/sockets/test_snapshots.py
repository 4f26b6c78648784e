from django_agents.models import SentEvent
from django_agents.sockets import snapshots
from tests.live.agents import LiveEvents, LiveReview, LiveRoom
from tests.live.clients import of_type

room = LiveRoom()


def status(workflow_id, value):
    return {"type": "workflow_status", "workflow_id": workflow_id, "status": value}


def events_in(client):
    frames = of_type(client.greeting, "workflow_event", "gap", "position")
    return [frame.get("event", frame) for frame in frames]


def test_a_client_gets_just_what_the_kit_records_and_no_payload_or_result(sockets, agents):
    client = sockets.greeted(room)
    room.run_workflow(LiveReview, "secret payload", workflow_id="r")
    agents.drain()
    room.approve_workflow("r")
    agents.drain()

    frames = client.so_far(room)

    assert frames == agents.frames(room)[1:-1]
    assert [frame["status"] for frame in of_type(frames, "approval_status")] == [
        "pending",
        "approved",
    ]
    assert (frames[0], frames[-1]) == (status("r", "queued"), status("r", "complete"))
    assert "secret" not in str(frames)


def test_a_new_client_is_told_of_unfinished_work_only(sockets, agents):
    waiting = room.run_workflow(LiveReview, workflow_id="waiting")
    room.run_workflow(LiveEvents, ["old"], workflow_id="done")
    LiveRoom("other").run_workflow(LiveReview)
    agents.drain()
    fiber = room.spawn_fiber(room.perform)
    fiber.report_progress("Soon")

    assert sockets.greeted(room).greeting[2:] == [
        status("waiting", "waiting"),
        {
            "type": "workflow_progress",
            "workflow_id": "waiting",
            "progress": {"message": "Waiting", "percent": 0.5},
        },
        {"type": "fiber_status", "fiber_id": fiber.id, "status": "queued"},
        {"type": "fiber_progress", "fiber_id": fiber.id, "progress": "Soon"},
        {
            "type": "approval_status",
            "workflow_id": "waiting",
            "approval": waiting.pending_approval.id,
            "status": "pending",
            "title": "Refund",
        },
    ]


def test_a_client_can_ask_about_finished_work_but_only_its_own(sockets, agents):
    room.run_workflow(LiveEvents, [], workflow_id="done")
    LiveRoom("other").run_workflow(LiveEvents, [], workflow_id="foreign")
    foreign = LiveRoom("other").spawn_fiber("perform")
    LiveRoom("other").cancel_fiber(foreign.id)
    agents.drain()

    client = sockets.greeted(room, f"workflow_id=done&workflow_id=foreign&fiber_id={foreign.id}")

    assert client.greeting[2:] == [status("done", "complete")]


def test_a_greeting_that_leaves_work_out_says_so(sockets, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_JOBS", 2)
    for id in "abc":
        room.run_workflow(LiveReview, workflow_id=id)

    assert sockets.greeted(room).greeting[2:] == [
        status("b", "queued"),
        status("c", "queued"),
        {"type": "gap", "omitted": "workflows"},
    ]


def test_a_client_that_resumes_gets_each_missed_event_once(sockets, agents):
    room.run_workflow(LiveEvents, list("abc"))
    LiveRoom("other").run_workflow(LiveEvents, list("xyz"))
    agents.drain()

    assert events_in(sockets.greeted(room)) == []
    assert events_in(sockets.greeted(room, "after=latest")) == [{"type": "position", "seq": 3}]
    assert events_in(sockets.greeted(room, "after=0")) == ["a", "b", "c"]
    assert events_in(sockets.greeted(room, "after=3")) == []
    client = sockets.greeted(room, "after=1")
    assert events_in(client) == ["b", "c"]

    room.run_workflow(LiveEvents, ["d"], workflow_id="later")
    agents.drain()
    assert of_type(client.so_far(room), "workflow_event") == [
        {"type": "workflow_event", "workflow_id": "later", "event": "d", "seq": 4}
    ]


def test_events_that_are_gone_are_a_gap(sockets, agents):
    room.run_workflow(LiveEvents, list("abc"))
    agents.drain()
    SentEvent.objects.filter(seq__lte=2).erase()

    def gap(after, seq):
        return {"type": "gap", "after": after, "seq": seq}

    assert events_in(sockets.greeted(room, "after=1")) == [gap(1, 2), "c"]
    assert events_in(sockets.greeted(room, "after=99")) == [gap(99, 3)]
    room.destroy()
    room.run_workflow(LiveEvents, ["new"])
    agents.drain()
    assert events_in(sockets.greeted(room, "after=2")) == [gap(2, 3), "new"]

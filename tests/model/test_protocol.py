"""The model has no violation, and has the expected one when a safeguard is taken out of it."""

import pytest

from tests.model.spin import LOOP, search

# No database is used. `sqlite` only keeps them from running once for each.
pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.sqlite]

LIMIT = "ALARMS=2 LANE=0 CONCURRENCY=1"
RATE = "ALARMS=2 LANE=0 RATE=1"
SCENARIOS = {
    "lane, fault and caller": "CALLS=1",
    "lane, two faults": "FAULTS=2",
    "lane, three workers": "WORKERS=3",
    "wide lane, late and expiring work": "WIDTH=2 ENQUEUED=1 EXPIRING=2",
    "concurrency, fault": LIMIT,
    "concurrency, caller": f"{LIMIT} FAULTS=0 CALLS=1",
    "concurrency and lane": "LANE=3 CONCURRENCY=1 FAULTS=0",
    "rate, fault": RATE,
    "no loop in concurrency": f"{LIMIT} PATIENT=1",
    "no loop in concurrency and lane": "LANE=3 CONCURRENCY=1 PATIENT=1",
    "no loop in rate": f"{RATE} PATIENT=1",
}

END_CLAIMS = "d_step { end_claims((held & outcomes), finished, limited) };"
FORGET_WAKE_UP = "adding_ready_wake_up = adding_ready_wake_up & ~one(me);"
# What is taken out: the scenario, the violation, and the edits.
SAFEGUARDS = {
    "the fence": (
        "",
        "one_valid_claim",
        ("held = writes & with_token(self.token);", "held = writes & existing;"),
    ),
    "the fence's lock": (
        "",
        "one_valid_claim",
        ("lock(writes & existing);", ""),
        (END_CLAIMS, "d_step { can_lock(held) -> lock(held) };" + END_CLAIMS),
    ),
    "the fence's look at the signal": (
        "FAULTS=0 CALLS=1",
        "one_valid_claim",
        ("allowed = held & ~signalled(REVOKE)", "allowed = held"),
    ),
    "the wake-up after a claim": ("FAULTS=0", "blocked_has_wake_up", ("wake_after(ending);", "")),
    "the wake-up after a rescue": (
        "",
        "blocked_has_wake_up",
        ("end_claims(orphans, 0, 0);", "end_claims(orphans, 0, 0); " + FORGET_WAKE_UP),
    ),
    "the wake-up behind a locked alarm": (
        "FAULTS=0 CALLS=1",
        "blocked_has_wake_up",
        ("adding_sleeping_wake_up = adding_sleeping_wake_up | one(me)", "skip"),
    ),
    "the lane's lock at the end of a claim": (
        "FAULTS=0",
        "blocked_has_wake_up",
        ("!(ending & LANE) || lane_free;", ""),
        (":: leaving & LANE ->\n        lane_lock = me;", ":: leaving & LANE ->"),
    ),
    "the lane's lock in a claim": (
        "FAULTS=0 WIDTH=2",
        "lane_not_overrun",
        ("lane_free -> lane_lock = me;", ""),
        # The lost wake-up would be found first.
        ("check(blocked_has_wake_up, ", "check(blocked_has_wake_up, true || "),
    ),
    "the count of permits": (
        LIMIT,
        "limit_not_overrun",
        ("CONCURRENCY - count(permits)", "CONCURRENCY"),
    ),
    "the count of a lost worker's start": (
        RATE,
        "limit_not_overrun",
        ("end_permit(a, true)", "end_permit(a, false)"),
    ),
    "the bucket's look for a newcomer": (
        LIMIT,
        "limited_has_wake_up",
        ("rechecks = head || has_newcomer", "rechecks = head != 0"),
    ),
    "the return of a lost worker's permit": (
        f"{LIMIT} PATIENT=1",
        LOOP,
        ("end_permit(a, true)", "skip"),
    ),
    "the rescue": (
        "",
        "all_work_ends",
        ("#define can_rescue(v) (", "#define can_rescue(v) (false && "),
    ),
    "the audit after a lost reply": (
        "",
        "all_work_ends",
        ("held_by(w) -> disown()", "false -> disown()"),
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_order_of_events_breaks_the_protocol(name, tmp_path):
    result = search(SCENARIOS[name], tmp_path)

    print(f"{name}: {result.states:,} states")
    assert result.has_passed, result.output


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_the_check_fails_without(name, tmp_path):
    scenario, violation, *edits = SAFEGUARDS[name]
    result = search(scenario, tmp_path, edits=edits, flags=["-O0"])

    assert result.violation == violation, result.output
    assert not result.has_passed


@pytest.mark.parametrize("shortcut", [{"depth": 20, "flags": []}, {"flags": ["-DBITSTATE"]}])
def test_a_search_that_is_not_exhaustive_does_not_pass(shortcut, tmp_path):
    result = search("FAULTS=0", tmp_path, **shortcut)

    assert "errors: 0" in result.output
    assert not result.has_passed

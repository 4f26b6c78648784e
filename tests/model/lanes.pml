/* Claiming, and ending claims. Other processes can run between any two d_steps or atomics. */

/* A real token is random. This is the lowest that nothing remembers. */
inline new_token() {
    tally = 1;
    for (a : 0 .. 2) {
        tally = tally | one(alarm[a].token) | one(new_alarm[a].token);
        tally = tally | one(bucket.permit[a]) | one(new_bucket.permit[a])
    };
    for (a : 0 .. WORKERS - 1) { tally = tally | one(worker[a].token) };
    do
    :: has(tally, claim_token) -> claim_token++
    :: else -> break
    od;
    assert(claim_token < 8)
}

inline mark_claimed(to_expire) {
    new_token();
    each(picks)
        new_alarm[a].state = CLAIMED;
        new_alarm[a].worker = w;
        new_alarm[a].token = claim_token;
        new_alarm[a].is_expiring = to_expire
    done
}

#define front_has_any (ready_wake_ups || (committed(READY) & unlocked))

/* The first few ready rows, SKIP LOCKED. A wake-up may stand anywhere among them. */
inline lock_front() {
    select (most : 1 .. BATCH);
    if
    :: ready_wake_ups -> ready_wake_ups--; deleting_wake_up = deleting_wake_up | one(me); most--
    :: committed(READY) & unlocked
    fi;
    d_step {
        candidates = committed(READY) & unlocked;
        candidates = first_few(candidates, most);
        lock(candidates);
        most = 0
    }
}

#define work      (candidates & LANE)
#define lane_free (lane_lock == 0)

inline keep_order() {
    rows = committed(READY) & LANE & ~candidates;
    picks = picks & before(rows)
}

/* The backlog is read first and locked after. One that cannot be locked is not overtaken. */
inline pick_from_backlog() {
    d_step { backlog = committed(BLOCKED); backlog = first_few(backlog, most) };
    d_step {
        lock(backlog & existing & unlocked);
        rows = backlog & ~(committed(BLOCKED) & unlocked);
        picks = (backlog | work) & before(rows);
        picks = first_few(picks, most);
        keep_order();
        backlog = 0; most = 0
    }
}

inline admit() {
    atomic {
        d_step {
            lane_free -> lane_lock = me;
            rows = committed(CLAIMED) & LANE;
            vacancies = (count(rows) < WIDTH -> WIDTH - count(rows) : 0);
            has_backlog = committed(BLOCKED) != 0
        };
        /* The length of a chain, or what is left of the worker's capacity. */
        select (most : 1 .. BATCH);
        d_step {
            most = (WIDTH == 1 && vacancies || most < vacancies -> most : vacancies);
            if
            :: !has_backlog -> picks = first_few(work, most); keep_order(); most = 0
            :: else
            fi
        }
    };
    if
    :: most -> pick_from_backlog()
    :: else
    fi
}

inline settle_lane() {
    set_state(work & ~picks, BLOCKED);
    if
    :: vacancies > count(picks) && ((work & ~picks) || has_backlog) ->
        if
        :: picks -> adding_ready_wake_up = adding_ready_wake_up | one(me)
        :: else -> adding_sleeping_wake_up = adding_sleeping_wake_up | one(me)
        fi
    :: count(picks) >= vacancies && count(work) > vacancies ->  /* Block the rest. */
        backlog = in_state(READY) & LANE & unlocked;
        lock(backlog);
        set_state(backlog, BLOCKED)
    :: else
    fi;
    backlog = 0; vacancies = 0; has_backlog = false
}

inline claim() {
    if
    :: work || has(deleting_wake_up, me) -> admit()
    :: else
    fi;
    d_step {
        settle_lane();
        picks = picks | (candidates & ~LANE);
        candidates = 0;
        mark_claimed(false)
    }
}

/* Of any state but CLAIMED, and without the lane's lock. */
#define overdue (EXPIRING & existing & ~committed(CLAIMED) & unlocked)

inline claim_overdue() {
    picks = overdue;
    lock(picks);
    mark_claimed(true)
}

inline wake_after(leaving) {
    if
    :: leaving & LANE ->
        lane_lock = me;
        rows = in_state(CLAIMED) & LANE & ~(leaving);
        if
        :: in_state(BLOCKED) && count(rows) < WIDTH ->
            adding_ready_wake_up = adding_ready_wake_up | one(me)
        :: else
        fi
    :: else
    fi
}

/* The alarms are locked. Those that neither finish nor wait for a limit are ready again. */
inline end_claims(ending, to_delete, to_limit) {
    !(ending & LANE) || lane_free;
    wake_after(ending);
    each(ending)
        if
        :: has(to_delete, a) || alarm[a].signal >= CANCEL -> new_alarm[a].state = ABSENT
        :: else ->
            new_alarm[a].state =
                (alarm[a].signal == PAUSE -> PAUSED : (has(to_limit, a) -> LIMITED : READY))
        fi;
        new_alarm[a].worker = 0;
        new_alarm[a].token = 0;
        new_alarm[a].signal = NONE;
        new_alarm[a].is_expiring = false
    done
}

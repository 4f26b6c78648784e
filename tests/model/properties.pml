/* What must hold. Each has a name, which is what Spin prints when it does not. */

hidden byte one_valid_claim, lane_not_overrun, limit_not_overrun;
hidden byte blocked_has_wake_up, limited_has_wake_up, all_work_ends;
hidden byte holding, tally;

#define check(name, condition) name = (condition); assert(name)

/* A write commits only if, at that moment, its claim is the alarm's and has not been revoked. */
inline check_write(set, under) {
    check(one_valid_claim, !happened || ((set) & ~(with_token(under) & ~signalled(REVOKE))) == 0)
}

/* No claim replaces another. */
inline check_claim(set) {
    check(one_valid_claim, !happened || ((set) & committed(CLAIMED)) == 0)
}

#define will_run(a, _) (alarm[a].state == CLAIMED && !alarm[a].is_expiring)

/* After every commit. A lane of one may be held by a chain, which one thread runs in a row.
 * A full lane needs no wake-up yet: the end of a claim adds it. */
inline check_tables() {
    holding = those(will_run, 0) & LANE;
    check(lane_not_overrun, count(holding) <= WIDTH
        || (WIDTH == 1 && (holding & ~with_token(alarm[number(holding)].token)) == 0));
    check(blocked_has_wake_up, !committed(BLOCKED) || count(committed(CLAIMED) & LANE) >= WIDTH
        || ready_wake_ups || sleeping_wake_ups || deleting_wake_up);
    check(limited_has_wake_up, !committed(LIMITED) || (bucket.exists && bucket.rechecks))
}

byte starts_in_period;

/* When an attempt starts. It counts what threads do, and not what the bucket says. */
inline check_start() {
    tally = 0;
    for (a : 0 .. WORKERS - 1) {
        tally = tally + ((worker[a].running & with_token(worker[a].token)) != 0)
    };
    starts_in_period = starts_in_period + (RATE && (self.running & with_token(self.token)));
    check(limit_not_overrun, (!CONCURRENCY || tally <= CONCURRENCY) && starts_in_period <= RATE)
}

/* When nothing more can happen. */
inline check_end() {
    check(all_work_ends, !existing && !alarm_lock[0] && !alarm_lock[1] && !alarm_lock[2])
}

/* A worker's two processes: its dispatcher, and a thread that runs work and commits for it. */

/* A dead worker's open transaction keeps its locks for a while, and is rolled back. */
inline send_commit() {
    if
    :: self.is_dead
    :: !self.is_dead -> happened = true; answered = true
    :: !self.is_dead && may_fail(w) -> faults++                   /* The COMMIT is lost. */
    :: !self.is_dead && may_fail(w) -> faults++; happened = true  /* Its reply is lost. */
    fi
}

inline finish_transaction() {
    end_transaction(happened);
    check_tables();
    happened = false; answered = false
}

#define has_capacity  (!self.purpose)
#define bucket_is_due (bucket.exists && time_passes && !(PATIENT && bucket.starts))
#define can_rescue(v) (!self.is_silent && worker[v].is_silent && (held_by(v) & unlocked))

/* Claims in the table that the worker does not know of. */
inline disown() {
    rows = held_by(w);
    self.token = alarm[number(rows)].token;
    self.waiting = rows & with_token(self.token);
    self.purpose = RELEASE
}

/* By now the other worker may have come back, and even have claimed more. */
inline rescue() {
    d_step { orphans = held_by(suspect) & unlocked; lock(orphans); suspect = 0 };
    d_step { end_claims(orphans, 0, 0); orphans = 0 }
}

proctype Dispatcher(byte w) {
    byte candidates, picks, backlog, most, vacancies, claim_token, suspect, orphans;
    byte head, coming, to_wake;
    bool has_backlog, has_newcomer, happened, answered;
end:
    do
    ::  if
        :: atomic { !self.is_silent && has_capacity && front_has_any -> lock_front() };
            claim()
#if EXPIRING
        :: d_step { !self.is_silent && has_capacity && overdue -> claim_overdue() }
#endif
        :: atomic {
                if
                :: can_rescue(0) -> suspect = 0
                :: can_rescue(1) -> suspect = 1
                :: can_rescue(2) -> suspect = 2
                fi
            };
            rescue()
#if HAS_LIMIT
        :: atomic {
                !self.is_silent && bucket_is_due && !bucket_lock ->
                d_step { lock_bucket() }
            };
            wake_due()
#endif
        fi;
        atomic {
            send_commit();
            d_step {
                check_claim(picks);
                if
                :: answered && picks ->
                    self.waiting = picks;
                    self.token = claim_token;
                    self.purpose = (new_alarm[number(picks)].is_expiring -> EXPIRE : RUN)
                :: else
                fi;
                picks = 0; claim_token = 0;
                finish_transaction()
            }
        }
    :: d_step { !self.is_silent && has_capacity && held_by(w) -> disown() }
    od
}

hidden byte is_settled;

#define outcomes (finished | released | limited)
#define writes   (outcomes | asking | returning)

inline fence() {
    can_lock(writes);
    lock(writes & existing);
    held = writes & with_token(self.token);
    allowed = held & ~signalled(REVOKE)
}

/* Decides what the next group commit holds. */
inline work_on() {
    if
    :: self.running ->
        returning = self.running;
        self.running = 0;
        if
        :: finished = returning
        :: to_finish = returning  /* Its outcome misses this batch. */
        fi
    :: to_finish -> finished = to_finish; to_finish = 0
    :: else ->
        if
        :: self.purpose == RELEASE -> released = self.waiting
        :: self.purpose == EXPIRE -> finished = self.waiting
        :: self.purpose == RUN && HAS_LIMIT -> asking = first(self.waiting)
        :: self.purpose == RUN && !HAS_LIMIT -> finished = first(self.waiting)
        :: self.purpose == RUN && !HAS_LIMIT -> finished = self.waiting
        /* It has heard a signal, or it hands back all or the rest of its chain. */
        :: self.purpose == RUN && (first(self.waiting) & signalled(PAUSE)) ->
            released = self.waiting
        :: self.purpose == RUN && may_fail(w) -> faults++; released = self.waiting
        :: self.purpose == RUN && may_fail(w) && count(self.waiting) > 1 ->
            faults++; released = self.waiting - first(self.waiting)
        fi;
        self.waiting = self.waiting & ~writes
    fi
}

/* What a thread does on hearing that its writes are settled. */
inline go_on() {
    finished = 0; released = 0; limited = 0; returning = 0;
    if
    :: self.is_dead -> self.waiting = 0; to_finish = 0
    :: !self.is_dead && asking && (!allowed || is_refused) ->
        limited = (is_refused -> asking : 0);
        released = (asking | self.waiting) & ~limited;
        self.waiting = 0
    :: !self.is_dead && asking && allowed && !is_refused -> self.running = asking
    :: else
    fi;
    asking = 0;
    self.started_in_period = RATE && self.running;
    if
    :: self.running -> check_start()
    :: !(self.running | self.waiting | to_finish | writes) -> self.purpose = 0; self.token = 0
    :: else
    fi
}

/* A worker's thread, together with the committer that writes for it. */
proctype Runner(byte w) {
    byte finished, released, limited, asking, returning, to_finish, held, allowed;
    byte head, coming, to_wake;
    bool is_refused, has_newcomer, happened, answered;
end:
    do
    ::  if
        :: d_step { writes && can_lock(writes) -> fence() }
        :: atomic { !writes && self.purpose -> work_on(); d_step { fence() } }
        fi;
#if HAS_LIMIT
        if
        :: allowed & (asking | returning | limited) ->
            d_step { lock_bucket() };
            d_step { read_head() };
            atomic {
                if
                :: asking -> acquire()
                :: d_step { returning -> return_permit() }
                :: d_step { limited -> await_limit() }
                fi;
                choose_waiting()
            };
            wake_waiting()
        :: else
        fi;
#endif
        d_step { end_claims((held & outcomes), finished, limited) };
        atomic {
            send_commit();
            d_step {
                check_write(allowed, self.token);
                is_settled = answered || self.is_dead;
                finish_transaction();
                if
                :: is_settled -> go_on()
                :: else  /* The same writes are tried again. */
                fi;
                held = 0; allowed = 0; is_refused = false
            }
        }
    od
}

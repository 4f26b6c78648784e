/* A request. It never takes the lane's lock or the bucket's, and it may roll back. */

inline enqueue() {
    lock(one(target));
    new_alarm[target].state = READY
}

inline withdraw(with) {
    lock(one(target));
    if
    :: alarm[target].state == CLAIMED ->
        new_alarm[target].signal = (alarm[target].signal > with -> alarm[target].signal : with)
    :: else -> new_alarm[target].state = (with == PAUSE -> PAUSED : ABSENT)
    fi
}

inline resume() {
    lock(one(target));
    if
    :: alarm[target].state == PAUSED -> new_alarm[target].state = READY
    :: alarm[target].signal == PAUSE -> new_alarm[target].signal = NONE
    :: else
    fi
}

proctype Caller() {
    byte target, calls, enqueued = ENQUEUED;
    bool happened, answered, is_pausing;
end:
    do
    :: d_step {
            enqueued < ALARMS -> target = enqueued; enqueued++; enqueue();
            end_transaction(true); target = 0
        }
#if CALLS
    :: atomic {
            calls < CALLS -> calls++;
            select (target : 0 .. ALARMS - 1);
            if
            :: has(existing, target) && can_lock(one(target)) ->
                if
                :: d_step { withdraw(CANCEL) }
                :: d_step { withdraw(REVOKE) }
                :: d_step { withdraw(PAUSE); is_pausing = true }
                fi
            :: else -> target = 0
            fi
        };
        atomic {
            if
            :: happened = true
            :: is_pausing = false
            fi;
            d_step { finish_transaction(); target = (is_pausing -> target : 0) }
        };
        if
        :: d_step { is_pausing && can_lock(one(target)) -> resume(); target = 0 };
            d_step { is_pausing = false; happened = true; finish_transaction() }
        :: !is_pausing
        fi
#endif
    od
}

/* The whole model, with its faults and timers. README.md maps the actions to the code. */

#include "scenario.pml"
#include "database.pml"

typedef Worker {
    bool is_silent;  /* Its heartbeat has expired. */
    bool is_dead;
    /* In its memory. */
    byte token;
    byte waiting;    /* Claims that have not begun. */
    byte running;
    bool started_in_period;
    mtype purpose
};
mtype = { RUN, RELEASE, EXPIRE };

Worker worker[3];
#define self worker[w]

#define HAS_LIMIT (CONCURRENCY || RATE)

/* Workers are alike, so the nth fault need only be tried on the first n of them. */
byte faults;
#define may_fail(w) (faults < FAULTS && (w) <= faults)

/* A timer can go off at any moment. If PATIENT, it waits until nothing else can happen. */
#define time_passes (!PATIENT || timeout)

#include "properties.pml"
#include "lanes.pml"
#include "limits.pml"
#include "worker.pml"
#include "caller.pml"

#define survivors (WORKERS - worker[0].is_dead - worker[1].is_dead - worker[2].is_dead)
#define can_strike(v) (may_fail(v) && held_by(v) && !worker[v].is_silent)
#define can_thaw(v) (worker[v].is_silent && !worker[v].is_dead)

/* Any thread may stand still for any time, so a freeze only has to let the heartbeat expire. */
inline freeze() {
    faults++; self.is_silent = true
}

inline crash() {
    survivors > 1; freeze(); self.is_dead = true
}

inline beat(v) {
    can_thaw(v) -> worker[v].is_silent = false
}

inline promote() {
    sleeping_wake_ups--; add_wake_ups(ready_wake_ups, 1)
}

inline end_period() {
    starts_in_period = 0; bucket.starts = 0; new_bucket.starts = 0;
    for (a : 0 .. WORKERS - 1) { worker[a].started_in_period = false }; skip
}

init {
    byte w;
    atomic {
        d_step { each(one(ENQUEUED) - 1) alarm[a].state = READY; new_alarm[a].state = READY done };
        for (w : 0 .. WORKERS - 1) { run Dispatcher(w); run Runner(w) };
        run Caller();
        w = 0
    };
    do
    :: atomic {
            if
            :: can_strike(0) -> w = 0
            :: can_strike(1) -> w = 1
            :: can_strike(2) -> w = 2
            fi;
            if
            :: d_step { freeze() }
            :: d_step { crash() }
            fi;
            w = 0
        }
    :: d_step { beat(0) }
    :: d_step { beat(1) }
    :: d_step { beat(2) }
    :: atomic { time_passes && sleeping_wake_ups -> d_step { promote() } }
    :: atomic { time_passes && (starts_in_period || bucket.starts) -> d_step { end_period() } }
    :: atomic { timeout && !sleeping_wake_ups && !bucket.exists -> d_step { check_end() } }; break
    od
}

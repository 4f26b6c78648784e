/* Tables, row locks and READ COMMITTED transactions. Nothing here knows the protocol. */

/* A set of alarms is a bit mask. Their numbers are also their order in the queue. */
#define ALL                7
#define one(a)             (1 << (a))
#define has(set, a)        (((set) >> (a)) & 1)
#define count(set)         (has(set, 0) + has(set, 1) + has(set, 2))
#define first(set)         ((set) & -(set))
#define number(set)        (first(set) >> 1)
#define before(set)        ((first(set) - 1) & ALL)  /* All of them, if the set is empty. */
#define first_few(set, n)  ((n) >= count(set) -> (set) : ((n) <= 0 -> 0 : \
                           ((n) == 1 -> first(set) : (set) - (has(set, 2) << 2))))
#define those(test, x)     (test(0, x) | test(1, x) << 1 | test(2, x) << 2)
#define each(set)          for (a : 0 .. 2) { if :: !has(set, a) :: else ->
#define done               fi }; skip

hidden byte a, rows;  /* Scratch, which never outlives a d_step. */

mtype = { READY, BLOCKED, CLAIMED, PAUSED, LIMITED };
#define ABSENT 0

#define NONE   0
#define PAUSE  1
#define CANCEL 2
#define REVOKE 3

typedef Alarm {
    mtype state;
    byte worker;
    byte token;
    byte signal;
    bool is_expiring  /* It was claimed only to be ended. */
};

typedef Bucket {
    bool exists;
    bool rechecks;   /* Its next look is set for waiting work, and not just for its deletion. */
    byte permit[3];  /* By alarm, the token of the claim that was given one. */
    byte starts      /* In the current period. */
};

/* Only the holder of a row's lock can change it, so one uncommitted version of each is enough. */
Alarm alarm[3], new_alarm[3];
Bucket bucket, new_bucket;
byte alarm_lock[3], bucket_lock, lane_lock;

/* Wake-ups are all alike, so they are counted. Those in transactions are sets of connections. */
#define MOST_WAKE_UPS 2
byte ready_wake_ups, sleeping_wake_ups;
short deleting_wake_up, adding_ready_wake_up, adding_sleeping_wake_up;

/* Each process has a connection. It reads what is committed, and its own changes. */
#define me                 (_pid + 1)
#define seen(a, column)    (alarm_lock[a] == me -> new_alarm[a].column : alarm[a].column)
#define is_in(a, s)        (seen(a, state) == (s))
#define is_stored_in(a, s) (alarm[a].state == (s))
#define is_held_by(a, w)   (alarm[a].state == CLAIMED && alarm[a].worker == (w))
#define has_token(a, t)    (alarm[a].token == (t))
#define has_signal(a, s)   (alarm[a].signal >= (s))
#define is_lockable(a, by) (alarm_lock[a] == 0 || alarm_lock[a] == (by))

#define in_state(s)        those(is_in, s)
#define committed(s)       those(is_stored_in, s)
#define held_by(w)         those(is_held_by, w)
#define with_token(t)      those(has_token, t)
#define signalled(s)       those(has_signal, s)
#define existing           (ALL & ~committed(ABSENT))
/* SKIP LOCKED is `& unlocked`. To wait for locks is to block on `can_lock`. */
#define unlocked           those(is_lockable, me)
#define can_lock(set)      (((set) & ~unlocked) == 0)

inline lock(set) {
    rows = set;
    each(rows) alarm_lock[a] = me done
}

inline set_state(set, to) {
    rows = set;
    each(rows) assert(alarm_lock[a] == me); new_alarm[a].state = to done
}

inline copy_alarm(from, to) {
    to.state = from.state;
    to.worker = from.worker;
    to.token = from.token;
    to.signal = from.signal;
    to.is_expiring = from.is_expiring
}

inline copy_bucket(from, to) {
    to.exists = from.exists;
    to.rechecks = from.rechecks;
    to.starts = from.starts;
    for (a : 0 .. 2) { to.permit[a] = from.permit[a] }
}

/* To drop spare ones keeps the model finite, and can only strand more. */
inline add_wake_ups(counter, more) {
    counter = (counter + more > MOST_WAKE_UPS -> MOST_WAKE_UPS : counter + more)
}

inline end_transaction(commits) {
    for (a : 0 .. 2) {
        if
        :: alarm_lock[a] == me && commits -> copy_alarm(new_alarm[a], alarm[a]); alarm_lock[a] = 0
        :: alarm_lock[a] == me && !commits -> copy_alarm(alarm[a], new_alarm[a]); alarm_lock[a] = 0
        :: else
        fi
    };
    if
    :: bucket_lock == me && commits -> copy_bucket(new_bucket, bucket); bucket_lock = 0
    :: bucket_lock == me && !commits -> copy_bucket(bucket, new_bucket); bucket_lock = 0
    :: else
    fi;
    lane_lock = (lane_lock == me -> 0 : lane_lock);
    if
    :: commits ->
        add_wake_ups(ready_wake_ups, has(adding_ready_wake_up, me));
        add_wake_ups(sleeping_wake_ups, has(adding_sleeping_wake_up, me))
    :: else -> add_wake_ups(ready_wake_ups, has(deleting_wake_up, me))
    fi;
    deleting_wake_up = deleting_wake_up & ~one(me);
    adding_ready_wake_up = adding_ready_wake_up & ~one(me);
    adding_sleeping_wake_up = adding_sleeping_wake_up & ~one(me)
}

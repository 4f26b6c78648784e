/* One bucket, which all the alarms are under. */

#define has_permit(a, _) (new_bucket.permit[a] != 0)
#define permits          those(has_permit, 0)
#define due              (in_state(READY) | in_state(BLOCKED))
#define free_slots       (CONCURRENCY -> CONCURRENCY - count(permits) : 3)
#define free_starts      (RATE -> RATE - new_bucket.starts - count(permits) : 3)

hidden int room;

inline count_room() {
    room = (free_slots < free_starts -> free_slots : free_starts)
}

inline end_permit(holder, counts_as_start) {
    new_bucket.permit[holder] = 0;
    new_bucket.starts = new_bucket.starts + (RATE && counts_as_start)
}

/* It makes the row if need be. A permit whose claim has ended may have started, unheard. */
inline lock_bucket() {
    bucket_lock == 0 -> bucket_lock = me;
    new_bucket.exists = true;
    for (a : 0 .. 2) {
        if
        :: new_bucket.permit[a] && new_bucket.permit[a] != alarm[a].token -> end_permit(a, true)
        :: else
        fi
    }
}

inline read_head() {
    head = committed(LIMITED);
    head = first(head)
}

/* Room is left for earlier work that is about to ask, unless it has taken too long. */
inline count_coming(place) {
    d_step { coming = (in_state(READY) | in_state(CLAIMED)) & ~permits & before(place) };
    if
    :: coming = count(coming)
    :: coming && !PATIENT -> coming = 0
    fi
}

inline park_behind(place) {
    rows = due & unlocked & ~before(place) & ~place;
    has_newcomer = has_newcomer || rows;
    lock(rows);
    set_state(rows, LIMITED)
}

#define would_overtake (WIDTH == 1 && (asking & LANE) && (due & LANE & before(asking)))

inline acquire() {
    count_coming(asking);
    d_step {
        count_room();
        if
        :: new_bucket.permit[number(asking)] == self.token  /* The write is being repeated. */
        :: else ->
            is_refused = room <= coming || (head && head < asking) || would_overtake;
            if
            :: is_refused
            :: else ->
                new_bucket.permit[number(asking)] = self.token;
                if
                :: room == 1 && !head -> park_behind(asking)
                :: else
                fi
            fi
        fi;
        coming = 0
    }
}

inline return_permit() {
    if
    :: new_bucket.permit[number(returning)] == self.token ->
        end_permit(number(returning), self.started_in_period)
    :: else
    fi
}

inline await_limit() {
    has_newcomer = true;
    if
    :: head && head < limited -> park_behind(limited)
    :: else
    fi
}

/* Who is to be woken is read now, and locked in the next step. */
inline choose_waiting() {
    count_coming(head);
    d_step {
        count_room();
        to_wake = (head -> in_state(LIMITED) : 0);
        to_wake = first_few(to_wake, room - coming);
        new_bucket.rechecks = head || has_newcomer;
        head = 0; coming = 0; has_newcomer = false
    }
}

inline wake_waiting() {
    if
    :: to_wake ->
        d_step {
            lock(to_wake & existing & unlocked);
            rows = to_wake & ~(in_state(LIMITED) & unlocked);
            set_state(to_wake & before(rows), READY);
            to_wake = 0
        }
    :: else
    fi
}

inline wake_due() {
    atomic {
        d_step { read_head(); new_bucket.exists = head || permits || new_bucket.starts };
        choose_waiting()
    };
    wake_waiting()
}

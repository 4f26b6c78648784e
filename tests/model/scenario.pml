/* What a scenario can set, with -D. */

#ifndef WORKERS  /* Two or three. */
#define WORKERS 2
#endif

#ifndef ALARMS  /* Three at most. */
#define ALARMS 3
#endif

#ifndef ENQUEUED  /* How many exist at the start. The caller adds the others. */
#define ENQUEUED ALARMS
#endif

#ifndef LANE  /* The set of alarms that are in the lane. The others have no concurrency. */
#define LANE ALL
#endif

#ifndef WIDTH  /* Of the lane. */
#define WIDTH 1
#endif

#ifndef BATCH  /* The most rows in a claim, and in a chain. */
#define BATCH 2
#endif

#ifndef CONCURRENCY  /* Of the limit. 0 is none. */
#define CONCURRENCY 0
#endif

#ifndef RATE  /* Of the limit, in starts per period. 0 is none. */
#define RATE 0
#endif

#ifndef EXPIRING  /* The set of alarms that may expire at any moment. */
#define EXPIRING 0
#endif

#ifndef FAULTS  /* Crashes, freezes, lost commits, lost replies and claims handed back, in all. */
#define FAULTS 1
#endif

#ifndef CALLS  /* Cancels, revocations and pauses, in all. */
#define CALLS 0
#endif

#ifndef PATIENT  /* Whether timers wait until nothing else can happen. Then no run may loop. */
#define PATIENT 0
#endif

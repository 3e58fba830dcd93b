/* A lock for sections that mostly last tens of nanoseconds.
 *
 * Releasing is a plain store, which makes it about half the price of a mutex. In exchange nobody
 * wakes a waiter: it spins, and then polls between sleeps. The lock holds a token that changes at
 * every fork, so a child never waits for a thread that it did not inherit.
 *
 * A lock may have a side lock, which is closed except while the holder of the first is in a call
 * that can wait for the GPU. A peek takes whichever of the two it can, and so never waits for the
 * GPU. The holder goes on once the peek has ended.
 */
#ifndef TR_LOCK_H
#define TR_LOCK_H

#include <stdatomic.h>

#include "common.h"

typedef struct tr_lock {
    atomic_uint holder;
} tr_lock;

/* Never 0. Written only in a new child, which has one thread. */
extern __attribute__((visibility("hidden"))) unsigned tr_process_token;

TR_RARE void tr_lock_wait(tr_lock *lock);

/* One step of waiting, longer each time. Start with `*pauses` at 0. */
void tr_lock_back_off(unsigned *pauses);

TR_INLINE bool tr_lock_try(tr_lock *lock) {
    unsigned token = tr_process_token;
    return atomic_exchange_explicit(&lock->holder, token, memory_order_acquire) != token;
}

TR_INLINE void tr_lock_acquire(tr_lock *lock) {
    if (TR_UNLIKELY(!tr_lock_try(lock))) {
        tr_lock_wait(lock);
    }
}

TR_INLINE void tr_lock_release(tr_lock *lock) {
    assert(atomic_load_explicit(&lock->holder, memory_order_relaxed));
    atomic_store_explicit(&lock->holder, 0, memory_order_release);
}

/* The side lock may be NULL. */
static inline void tr_side_lock_open(tr_lock *side_lock) {
    if (side_lock) {
        tr_lock_release(side_lock);
    }
}

static inline void tr_side_lock_close(tr_lock *side_lock) {
    if (side_lock) {
        tr_lock_acquire(side_lock);
    }
}

/* These return the one that was taken, for tr_lock_release. The first gives NULL for neither. */
TR_INLINE tr_lock *tr_lock_try_peek(tr_lock *lock, tr_lock *side_lock) {
    if (tr_lock_try(lock)) {
        return lock;
    }
    return tr_lock_try(side_lock) ? side_lock : NULL;
}

tr_lock *tr_lock_peek(tr_lock *lock, tr_lock *side_lock);

#endif

#include "lock.h"

#include <pthread.h>
#include <time.h>

enum { FIRST_PAUSES = 4, MOST_PAUSES = 256, SLEEP_NS = 20000 };

unsigned tr_process_token = 1;

static void change_token(void) {
    tr_process_token++;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, change_token);
}

static void pause_processor(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void tr_lock_back_off(unsigned *pauses) {
    if (*pauses >= MOST_PAUSES) {
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
        return;
    }
    *pauses = *pauses ? 2 * *pauses : FIRST_PAUSES;
    for (unsigned i = 0; i < *pauses; i++) {
        pause_processor();
    }
}

void tr_lock_wait(tr_lock *lock) {
    unsigned pauses = 0;
    do {
        tr_lock_back_off(&pauses);
    } while (atomic_load_explicit(&lock->holder, memory_order_relaxed) == tr_process_token ||
             !tr_lock_try(lock));
}

tr_lock *tr_lock_peek(tr_lock *lock, tr_lock *side_lock) {
    unsigned pauses = 0;
    tr_lock *taken;
    while (!(taken = tr_lock_try_peek(lock, side_lock))) {
        tr_lock_back_off(&pauses);
    }
    return taken;
}

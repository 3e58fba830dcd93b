/* Pausing and resuming tags on all their devices as one. Only one device is locked at a time. */
#include "devices.h"
#include "observers.h"
#include "pause.h"
#include "tags.h"

typedef struct change {
    treering_allocator *allocator;
    treering_tag first, last; /* these tags are locked */
    tr_tag_set tags;          /* those among them that change */
    uint64_t devices;
} change;

/* Locks the tags. All that are to change count as paused from here on. */
static treering_status begin(change *job, treering_allocator *allocator, treering_tag tag,
                             bool pausing) {
    if (!allocator) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "the allocator is NULL");
    }
    bool every = tag == TREERING_EVERY_TAG;
    treering_status status = every ? TREERING_OK : tr_tag_check(allocator, tag);
    if (status) {
        return status;
    }
    *job = (change){.allocator = allocator,
                    .first = every ? 1 : tag,
                    .last = every ? allocator->tag_count : tag};
    for (tag = job->first; tag <= job->last; tag++) {
        tr_tag *record = allocator->tags[tag];
        tr_lock_acquire(&record->lock);
        if (record->paused != pausing) {
            record->paused = job->tags.has[tag] = true;
            job->devices |= record->devices;
        }
    }
    return TREERING_OK;
}

static void announce(const change *job, treering_event_kind kind) {
    treering_allocator *allocator = job->allocator;
    tr_lock_acquire(&allocator->lock);
    for (treering_tag tag = job->first; tag <= job->last; tag++) {
        if (job->tags.has[tag]) {
            tr_announce_for_all(
                allocator,
                (treering_event){
                    .kind = kind, .generation = allocator->ledger.generation, .tag = tag});
        }
    }
    tr_lock_release(&allocator->lock);
}

static void end(const change *job, bool paused) {
    for (treering_tag tag = job->first; tag <= job->last; tag++) {
        tr_tag *record = job->allocator->tags[tag];
        if (job->tags.has[tag]) {
            record->paused = paused;
        }
        tr_lock_release(&record->lock);
    }
}

/* Stops at the first failure. `done` gets the devices that succeeded. */
static treering_status try_each(const change *job,
                                treering_status (*step)(tr_heap *heap, const tr_tag_set *tags),
                                uint64_t *done) {
    treering_status status = TREERING_OK;
    for (uint64_t rest = job->devices; rest && !status; rest &= rest - 1) {
        tr_device *device = NULL;
        if (!(status = tr_device_enter(job->allocator, (int)tr_lowest_bit(rest), &device))) {
            status = step(&device->heap, &job->tags);
            tr_device_leave(device);
        }
        *done |= status ? 0 : rest & -rest;
    }
    return status;
}

static void for_each(const change *job, uint64_t devices,
                     void (*step)(tr_heap *heap, const tr_tag_set *tags)) {
    for (; devices; devices &= devices - 1) {
        tr_device *device = NULL;
        if (!tr_device_enter(job->allocator, (int)tr_lowest_bit(devices), &device)) {
            step(&device->heap, &job->tags);
            tr_device_leave(device);
        }
    }
}

static treering_status prepare_to_keep(tr_heap *heap, const tr_tag_set *tags) {
    return tr_pause_prepare(heap, tags, true);
}

static treering_status prepare_to_discard(tr_heap *heap, const tr_tag_set *tags) {
    return tr_pause_prepare(heap, tags, false);
}

treering_status treering_pause(treering_allocator *allocator, treering_tag tag, unsigned flags) {
    if (flags & ~(unsigned)TREERING_PAUSE_DISCARD) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "0x%x holds an unknown flag", flags);
    }
    bool keep = !flags;
    change job;
    treering_status status = begin(&job, allocator, tag, true);
    if (status) {
        return status;
    }
    uint64_t prepared = 0;
    if ((status = try_each(&job, keep ? prepare_to_keep : prepare_to_discard, &prepared))) {
        for_each(&job, job.devices, tr_pause_drop_copies);
    } else {
        for_each(&job, prepared, tr_pause_commit);
        announce(&job, keep ? TREERING_EVENT_PAUSE : TREERING_EVENT_PAUSE_DISCARDING);
    }
    end(&job, !status);
    return status;
}

treering_status treering_resume(treering_allocator *allocator, treering_tag tag) {
    change job;
    treering_status status = begin(&job, allocator, tag, false);
    if (status) {
        return status;
    }
    uint64_t resumed = 0;
    if ((status = try_each(&job, tr_resume, &resumed))) {
        for_each(&job, resumed, tr_pause_commit);
    } else {
        for_each(&job, resumed, tr_pause_drop_copies);
        announce(&job, TREERING_EVENT_RESUME);
    }
    end(&job, status != TREERING_OK);
    return status;
}

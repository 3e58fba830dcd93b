#include "tags.h"

#include <string.h>

#include "copies.h"
#include "devices.h"
#include "host.h"
#include "zone_pause.h"

treering_status tr_tag_check(const treering_allocator *allocator, treering_tag tag) {
    if (!allocator) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "the allocator is NULL");
    }
    if (tag == TREERING_NO_TAG || tag > allocator->tag_count) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "there is no tag %u", tag);
    }
    return TREERING_OK;
}

treering_status tr_tag_admit(treering_allocator *allocator, treering_tag tag, int ordinal) {
    treering_status status = tr_tag_check(allocator, tag);
    if (status) {
        return status;
    }
    tr_tag *record = allocator->tags[tag];
    record->devices |= UINT64_C(1) << ordinal;
    return record->paused
               ? TR_FAIL(TREERING_PAUSED, "the tag '%s' is paused: resume it first", record->name)
               : TREERING_OK;
}

static treering_status check_name(const treering_allocator *allocator, const char *name,
                                  treering_tag *tag) {
    if (!allocator || !name || !tag) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "an argument about a tag is NULL");
    }
    *tag = TREERING_NO_TAG;
    if (!*name || strnlen(name, TREERING_MAX_TAG_NAME_BYTES + 1) > TREERING_MAX_TAG_NAME_BYTES) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "a tag's name must have 1 to %d bytes",
                       TREERING_MAX_TAG_NAME_BYTES);
    }
    return TREERING_OK;
}

static treering_tag named(const treering_allocator *allocator, const char *name) {
    treering_tag tag = allocator->tag_count;
    while (tag && strcmp(allocator->tags[tag]->name, name) != 0) {
        tag--;
    }
    return tag;
}

static treering_status add(treering_allocator *allocator, const char *name, treering_tag *tag) {
    if (allocator->tag_count == TREERING_MAX_TAGS) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "there are %d tags already", TREERING_MAX_TAGS);
    }
    tr_tag *record = tr_host_alloc(sizeof *record);
    if (!record) {
        return TR_NO_HOST_MEMORY();
    }
    memcpy(record->name, name, strlen(name) + 1);
    allocator->tags[allocator->tag_count + 1] = record;
    *tag = ++allocator->tag_count;
    return TREERING_OK;
}

treering_status treering_tag_create(treering_allocator *allocator, const char *name,
                                    treering_tag *tag) {
    treering_status status = check_name(allocator, name, tag);
    if (status) {
        return status;
    }
    tr_lock_acquire(&allocator->lock);
    if (!(*tag = named(allocator, name))) {
        status = add(allocator, name, tag);
    }
    tr_lock_release(&allocator->lock);
    return status;
}

treering_status treering_tag_find(treering_allocator *allocator, const char *name,
                                  treering_tag *tag) {
    treering_status status = check_name(allocator, name, tag);
    if (!status && !(*tag = named(allocator, name))) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "there is no tag '%s'", name);
    }
    return status;
}

const char *treering_tag_name(treering_allocator *allocator, treering_tag tag) {
    return allocator && tag && tag <= allocator->tag_count ? allocator->tags[tag]->name : NULL;
}

static void add_zone(const tr_zone *zone, treering_tag_stats *stats) {
    stats->page_bytes += zone->reserved_bytes;
    for (const tr_region *region = NULL; (region = tr_zone_next_region(zone, region));) {
        stats->saved_bytes += tr_copies_bytes(region);
        for (const tr_extent *extent = region->first; extent; extent = extent->after) {
            if (extent->state == TR_EXTENT_LIVE) {
                stats->block_count++;
                stats->allocated_bytes += tr_block_bytes(extent->requested_bytes);
            }
        }
    }
}

treering_status treering_get_tag_stats(treering_allocator *allocator, int ordinal, treering_tag tag,
                                       treering_tag_stats *stats) {
    if (!stats) {
        return TR_NULL_ARGUMENT();
    }
    *stats = (treering_tag_stats){0};
    tr_device *device = NULL;
    treering_status status;
    if ((status = tr_tag_check(allocator, tag)) ||
        (status = tr_device_enter_if_open(allocator, ordinal, &device))) {
        return status;
    }
    stats->paused = allocator->tags[tag]->paused;
    if (device) {
        for (const tr_zone *zone = &device->heap.main; zone; zone = zone->next) {
            if (zone->tag == tag) {
                add_zone(zone, stats);
            }
        }
        tr_device_leave(device);
    }
    return TREERING_OK;
}

#include "device/contents.h"

/* Blobs are short so that a surviving slice of a large copy does not keep all of it. */
enum { MAX_BLOB_BYTES = 1 << 20 };

typedef struct {
    size_t references;
    char bytes[];
} blob;

typedef struct sim_extent {
    uint64_t start, end;
    uint64_t sequence; /* Of the operation that wrote it. */
    blob *blob;
    uint64_t value; /* The offset in the blob, or else the first eight bytes, which repeat. */
} extent;

static void release(const extent *item) {
    if (item->blob && --item->blob->references == 0) {
        free(item->blob);
    }
}

/* The part of `item` inside [start, end), with no reference of its own. */
static extent clipped(extent item, uint64_t start, uint64_t end) {
    uint64_t skipped = start > item.start ? start - item.start : 0;
    unsigned bits = 8 * (unsigned)(skipped % 8);
    if (item.blob) {
        item.value += skipped;
    } else if (bits) {
        item.value = item.value >> bits | item.value << (64 - bits);
    }
    item.start += skipped;
    item.end = sim_min(item.end, end);
    return item;
}

static extent retained(extent item) {
    if (item.blob) {
        item.blob->references++;
    }
    return item;
}

static size_t first_ending_after(const sim_contents *contents, uint64_t offset) {
    size_t index = 0;
    for (size_t left = contents->count; left > 0;) {
        size_t half = left / 2;
        bool before = contents->extents[index + half].end <= offset;
        index += before ? half + 1 : 0;
        left = before ? left - half - 1 : half;
    }
    return index;
}

/* Replaces `removed` extents at `index` by room for `added`, and returns that room. */
static extent *splice(sim_contents *contents, size_t index, size_t removed, size_t added) {
    size_t tail = contents->count - index - removed;
    contents->count = index + added + tail;
    contents->extents =
        sim_grow(contents->extents, &contents->capacity, contents->count, sizeof(extent));
    extent *place = &contents->extents[index];
    if (added != removed) {
        memmove(place + added, place + removed, tail * sizeof *place);
    }
    return place;
}

/* Makes `offset` a boundary, and returns the index of the first extent from there on. */
static size_t split_at(sim_contents *contents, uint64_t offset) {
    size_t index = first_ending_after(contents, offset);
    if (index == contents->count || contents->extents[index].start >= offset) {
        return index;
    }
    extent whole = contents->extents[index];
    extent *halves = splice(contents, index, 1, 2);
    halves[0] = clipped(whole, 0, offset);
    halves[1] = retained(clipped(whole, offset, UINT64_MAX));
    return index + 1;
}

void sim_contents_clear(sim_contents *contents, uint64_t start, uint64_t end, uint64_t sequence) {
    size_t kept = split_at(contents, start);
    size_t last = split_at(contents, end);
    for (size_t index = kept; index < last; index++) {
        if (contents->extents[index].sequence < sequence) {
            release(&contents->extents[index]);
        } else {
            contents->extents[kept++] = contents->extents[index];
        }
    }
    if (kept < last) {
        splice(contents, kept, last - kept, 0);
    }
}

void sim_contents_append_pattern(sim_contents *contents, uint64_t start, uint64_t size_bytes,
                                 uint64_t pattern) {
    if (pattern != 0) {
        *splice(contents, contents->count, 0, 1) =
            (extent){.start = start, .end = start + size_bytes, .value = pattern};
    }
}

void sim_contents_append_bytes(sim_contents *contents, uint64_t start, const void *bytes,
                               uint64_t size_bytes) {
    for (uint64_t done = 0; done < size_bytes; done += MAX_BLOB_BYTES) {
        const char *chunk = (const char *)bytes + done;
        size_t length = sim_min(MAX_BLOB_BYTES, size_bytes - done);
        uint64_t pattern = 0;
        if (length <= sizeof pattern ||
            memcmp(chunk, chunk + sizeof pattern, length - sizeof pattern) == 0) {
            memcpy(&pattern, chunk, sim_min(length, sizeof pattern));
            sim_contents_append_pattern(contents, start + done, length, pattern);
            continue;
        }
        blob *copy = sim_allocate_zeroed(sizeof *copy + length);
        copy->references = 1;
        memcpy(copy->bytes, chunk, length);
        *splice(contents, contents->count, 0, 1) =
            (extent){.start = start + done, .end = start + done + length, .blob = copy};
    }
}

static size_t overlapping(const sim_contents *contents, size_t first, uint64_t end) {
    size_t last = first;
    while (last < contents->count && contents->extents[last].start < end) {
        last++;
    }
    return last - first;
}

void sim_contents_copy(sim_contents *to, uint64_t to_start, const sim_contents *from,
                       uint64_t from_start, uint64_t size_bytes, uint64_t sequence) {
    size_t source = first_ending_after(from, from_start);
    size_t added = overlapping(from, source, from_start + size_bytes);
    size_t first = split_at(to, to_start);
    size_t removed = split_at(to, to_start + size_bytes) - first;
    if (added == 0 && removed == 0) {
        return;
    }
    for (size_t index = 0; index < removed; index++) {
        release(&to->extents[first + index]);
    }
    extent *place = splice(to, first, removed, added);
    for (size_t index = 0; index < added; index++) {
        extent item = clipped(from->extents[source + index], from_start, from_start + size_bytes);
        item.start += to_start - from_start;
        item.end += to_start - from_start;
        item.sequence = sequence;
        place[index] = retained(item);
    }
}

static void write_pattern(char *bytes, uint64_t size_bytes, uint64_t pattern) {
    uint64_t done = sim_min(size_bytes, sizeof pattern);
    memcpy(bytes, &pattern, done);
    for (; done < size_bytes; done *= 2) {
        memcpy(bytes + done, bytes, sim_min(done, size_bytes - done));
    }
}

void sim_contents_read(const sim_contents *contents, uint64_t start, void *bytes,
                       uint64_t size_bytes, bool sparse) {
    size_t first = first_ending_after(contents, start);
    size_t count = overlapping(contents, first, start + size_bytes);
    uint64_t done = 0;
    for (size_t index = first; index < first + count; index++) {
        extent item = clipped(contents->extents[index], start, start + size_bytes);
        char *place = (char *)bytes + (item.start - start);
        if (!sparse) {
            memset((char *)bytes + done, 0, item.start - start - done);
        }
        if (item.blob) {
            memcpy(place, item.blob->bytes + item.value, item.end - item.start);
        } else {
            write_pattern(place, item.end - item.start, item.value);
        }
        done = item.end - start;
    }
    if (!sparse) {
        memset((char *)bytes + done, 0, size_bytes - done);
    }
}

bool sim_contents_is_pattern(const sim_contents *contents, uint64_t start, uint64_t size_bytes,
                             uint64_t *pattern) {
    uint64_t end = start + size_bytes;
    size_t first = first_ending_after(contents, start);
    size_t count = overlapping(contents, first, end);
    uint64_t covered = start;
    *pattern = 0;
    for (size_t index = first; index < first + count; index++) {
        extent item = clipped(contents->extents[index], start, end);
        if (item.blob || item.start != covered || (covered - start) % sizeof *pattern ||
            (index > first && item.value != *pattern)) {
            return false;
        }
        *pattern = item.value;
        covered = item.end;
    }
    return count == 0 || covered == end;
}

uint64_t sim_contents_count_bytes(const sim_contents *contents, uint64_t start,
                                  uint64_t size_bytes) {
    size_t first = first_ending_after(contents, start);
    size_t last = first + overlapping(contents, first, start + size_bytes);
    uint64_t total = 0;
    for (size_t index = first; index < last; index++) {
        extent item = clipped(contents->extents[index], start, start + size_bytes);
        total += item.end - item.start;
    }
    return total;
}

uint64_t sim_contents_extent_end(const sim_contents *contents, uint64_t offset) {
    size_t index = first_ending_after(contents, offset);
    return overlapping(contents, index, offset + 1) ? contents->extents[index].end : offset;
}

void sim_contents_free(sim_contents *contents) {
    for (size_t index = 0; index < contents->count; index++) {
        release(&contents->extents[index]);
    }
    free(contents->extents);
    *contents = (sim_contents){0};
}

#include "views.h"

#include "error.h"
#include "host.h"

/* The first bound keeps a search of the cache short, the second the device's page tables small. */
enum { MOST_VIEWS = 512, MOST_SLOTS = 32768 };

static size_t record_bytes(size_t run_count, size_t slot_count) {
    return sizeof(tr_view) + run_count * sizeof(tr_run) + slot_count * sizeof(tr_slot);
}

static tr_page *next_in_run(const tr_run *run, const tr_page *page) {
    return page == run->last ? NULL : tr_page_at(run->region, tr_page_end(page));
}

static tr_view *describe(const tr_run *runs, size_t run_count) {
    size_t slot_count = 0;
    for (const tr_run *run = runs; run < runs + run_count; run++) {
        for (const tr_page *page = run->first; page; page = next_in_run(run, page)) {
            slot_count++;
        }
    }
    tr_view *view = tr_host_alloc(record_bytes(run_count, slot_count));
    if (!view) {
        return NULL;
    }
    view->run_count = run_count;
    view->slots = (tr_slot *)(view->runs + run_count);
    for (size_t i = 0; i < run_count; i++) {
        view->runs[i] = runs[i];
        view->runs[i].offset_bytes = view->size_bytes;
        for (tr_page *page = runs[i].first; page; page = next_in_run(&runs[i], page)) {
            view->slots[view->slot_count++] = (tr_slot){page, page->size_bytes};
            view->size_bytes += page->size_bytes;
        }
    }
    return view;
}

static treering_status map_slots(tr_vmm *vmm, const tr_view *view) {
    treering_status status = TREERING_OK;
    uint64_t mapped_bytes = 0;
    size_t mapped_count = 0;
    for (; mapped_count < view->slot_count; mapped_count++) {
        const tr_page *page = view->slots[mapped_count].page;
        if ((status =
                 tr_vmm_map(vmm, view->address + mapped_bytes, page->size_bytes, page->handle))) {
            break;
        }
        mapped_bytes += page->size_bytes;
    }
    if (status || (status = tr_vmm_grant(vmm, view->address, mapped_bytes, mapped_count))) {
        tr_vmm_unmap(vmm, view->address, mapped_bytes, mapped_count);
    }
    return status;
}

treering_status tr_views_add(tr_views *views, const tr_run *runs, size_t run_count,
                             tr_view **added) {
    tr_view *view = describe(runs, run_count);
    if (!view) {
        return TR_NO_HOST_MEMORY();
    }
    treering_status status = tr_vmm_reserve(views->vmm, view->size_bytes, &view->address);
    if (!status && (status = map_slots(views->vmm, view))) {
        tr_vmm_unreserve(views->vmm, view->address, view->size_bytes);
    }
    if (status) {
        tr_host_free(view, record_bytes(run_count, view->slot_count));
        return status;
    }
    tr_view **end = &views->oldest;
    while (*end) {
        end = &(*end)->next;
    }
    *end = *added = view;
    views->count++;
    views->slot_count += view->slot_count;
    return TREERING_OK;
}

/* Neighbouring slots that one driver call can cover. */
typedef struct stretch {
    size_t end_slot;
    size_t slot_count;
    uint64_t end_offset;
    uint64_t size_bytes;
} stretch;

static bool is_wanted(const tr_slot *slot, bool only_leaving) {
    return slot->page && (!only_leaving || slot->page->leaving);
}

static bool next_stretch(const tr_view *view, bool only_leaving, stretch *at) {
    at->slot_count = at->size_bytes = 0;
    for (; at->end_slot < view->slot_count; at->end_slot++) {
        const tr_slot *slot = &view->slots[at->end_slot];
        if (is_wanted(slot, only_leaving)) {
            at->slot_count++;
            at->size_bytes += slot->size_bytes;
        } else if (at->slot_count > 0) {
            break;
        }
        at->end_offset += slot->size_bytes;
    }
    return at->slot_count > 0;
}

static uint64_t stretch_address(const tr_view *view, const stretch *at) {
    return view->address + at->end_offset - at->size_bytes;
}

static void unmap_slots(tr_vmm *vmm, tr_view *view, bool only_leaving) {
    for (stretch at = {0}; next_stretch(view, only_leaving, &at);) {
        tr_vmm_unmap(vmm, stretch_address(view, &at), at.size_bytes, at.slot_count);
        for (size_t i = at.end_slot - at.slot_count; i < at.end_slot; i++) {
            view->slots[i].page = NULL;
        }
        view->torn = true;
    }
}

static void unreserve(tr_views *views, tr_range *retired) {
    if (retired->end) {
        tr_vmm_unreserve(views->vmm, retired->start, tr_range_bytes(*retired));
        *retired = (tr_range){0};
    }
}

void tr_views_unreserve_retired(tr_views *views) {
    for (size_t i = 0; i < TR_UNRESERVE_DELAY; i++) {
        unreserve(views, &views->retired[i]);
    }
}

void tr_views_evict(tr_views *views, tr_view *view) {
    tr_view **link = &views->oldest;
    while (*link != view) {
        link = &(*link)->next;
    }
    *link = view->next;
    views->count--;
    views->slot_count -= view->slot_count;
    unmap_slots(views->vmm, view, false);
    tr_range *retired = &views->retired[views->retired_count++ % TR_UNRESERVE_DELAY];
    unreserve(views, retired);
    *retired = (tr_range){view->address, view->address + view->size_bytes};
    tr_host_free(view, record_bytes(view->run_count, view->slot_count));
}

tr_view *tr_views_surplus(const tr_views *views) {
    if (views->count <= MOST_VIEWS && views->slot_count <= MOST_SLOTS) {
        return NULL;
    }
    tr_view *stalest = NULL;
    for (tr_view *view = views->oldest; view; view = view->next) {
        if (view->block_count == 0 && (!stalest || view->last_use < stalest->last_use)) {
            stalest = view;
        }
    }
    return stalest;
}

void tr_views_evict_idle(tr_views *views, uint64_t quiet_epoch, bool only_torn) {
    for (tr_view *view = views->oldest, *next; view; view = next) {
        next = view->next;
        if (view->block_count == 0 && view->epoch <= quiet_epoch && (view->torn || !only_torn)) {
            tr_views_evict(views, view);
        }
    }
}

void tr_views_drop_leaving_pages(tr_views *views) {
    for (tr_view *view = views->oldest; view; view = view->next) {
        unmap_slots(views->vmm, view, true);
    }
}

treering_status tr_views_grant(tr_views *views) {
    treering_status status = TREERING_OK;
    for (const tr_view *view = views->oldest; view; view = view->next) {
        for (stretch at = {0}; !status && next_stretch(view, false, &at);) {
            status =
                tr_vmm_grant(views->vmm, stretch_address(view, &at), at.size_bytes, at.slot_count);
        }
    }
    return status;
}

void tr_views_destroy(tr_views *views) {
    while (views->oldest) {
        tr_views_evict(views, views->oldest);
    }
    tr_views_unreserve_retired(views);
}

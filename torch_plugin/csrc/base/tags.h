// The tag that each thread allocates under.
#pragma once

#include <treering/pause.h>

#include <atomic>

namespace treering {

// Another thread changes it, if a generator that was suspended under a tag is finalised there. So
// it is made at the thread's first tag, and outlives the thread.
using TagSlot = std::atomic<treering_tag>;

struct ThreadTag {
    TagSlot *slot = nullptr;
    bool spares_requests = false;  // for now it goes only to a capture that the thread begins

    treering_tag current() const {
        return slot != nullptr ? slot->load() : TREERING_NO_TAG;
    }
};

inline thread_local ThreadTag thread_tag;

}  // namespace treering

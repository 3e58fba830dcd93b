// The tag that each thread allocates under.
#pragma once

#include <treering/pause.h>

namespace treering {

struct ThreadTag {
    treering_tag tag = TREERING_NO_TAG;
    bool spares_requests = false;  // for now it goes only to a capture that the thread begins
};

inline thread_local ThreadTag thread_tag;

}  // namespace treering

// Tags as Python uses them. Call these without the GIL: pausing waits for the device.
#pragma once

#include <treering/inspect.h>
#include <treering/pause.h>

#include <vector>

namespace treering::tags {

// Returns the calling thread's previous tag.
treering_tag enter(treering_tag tag);

// On failure treering_last_error() says why.
treering_status pause(treering_tag tag, bool keep);
treering_status resume(treering_tag tag);

// With their devices: all that lies in a tag's pages, and the blocks that are paused or spilled.
std::vector<std::pair<int, treering_span>> tagged_or_off_device();

}  // namespace treering::tags

// Recognises the requests for cuBLAS's workspaces.
//
// PyTorch allocates one at a stream's first matrix product, and uses it for every later one. Under
// a tag it would be paused, and the next product on any tensors would fault.
#pragma once

namespace treering::workspaces {

// Whether the calling thread is allocating one. It unwinds a few frames, which takes microseconds.
bool is_being_allocated();

}  // namespace treering::workspaces

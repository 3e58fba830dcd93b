#include "ipc.h"

#include <cstring>

#include "core.h"
#include "devices.h"
#include "foreign_memory.h"
#include "page_server.h"

namespace treering::ipc {
namespace {

// PyTorch reads the first byte as a version, and refuses this one. plugin/sharing.py knows it too.
constexpr std::string_view kTicketPrefix = "\x7ftreering1";
// Version 1 of PyTorch's own format, for cudaMalloc memory.
constexpr std::string_view kLegacyPrefix = "\001c";

template <typename Value>
std::string encode(std::string_view prefix, const Value &value) {
    return std::string(prefix).append(reinterpret_cast<const char *>(&value), sizeof value);
}

caching::ShareableHandle share_legacy(void *pointer, void *base) {
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, base));
    return {static_cast<char *>(pointer) - static_cast<char *>(base),
            encode(kLegacyPrefix, handle)};
}

}  // namespace

caching::ShareableHandle share(void *pointer) {
    if (const auto segment = foreign_memory::segment_containing(pointer)) {
        return share_legacy(pointer, segment->base);
    }
    int device = 0;
    treering_span block;
    TORCH_CHECK(treering_find(core, pointer, &device, &block) == TREERING_OK,
                "invalid device pointer: ", pointer,
                ". Only memory from this process's allocator can be shared: clone the tensor.");
    size_t page_count = 0;
    size_t offset_bytes = 0;
    TORCH_CHECK(treering_export(core, reinterpret_cast<void *>(block.address), nullptr, 0,
                                &page_count, &offset_bytes) == TREERING_OK,
                "treering cannot share this tensor: ", treering_last_error(),
                ". Allocate it in treering.legacy_ipc_pool().");
    offset_bytes += reinterpret_cast<uintptr_t>(pointer) - block.address;
    return {static_cast<ptrdiff_t>(offset_bytes),
            encode(kTicketPrefix, page_server::issue(block.address, block.size_bytes))};
}

std::shared_ptr<void> open(const std::string &handle) {
    if (handle.compare(0, kTicketPrefix.size(), kTicketPrefix) != 0) {
        return devices::pytorch_allocator().getIpcDevPtr(handle);
    }
    page_server::Ticket ticket;
    TORCH_CHECK(handle.size() == kTicketPrefix.size() + sizeof ticket,
                "cannot receive this CUDA tensor: its handle is damaged");
    std::memcpy(&ticket, handle.data() + kTicketPrefix.size(), sizeof ticket);
    page_server::Pages pages;
    page_server::redeem(ticket, pages);
    treering_import *mapping = nullptr;
    void *base = nullptr;
    check(treering_import_open(c10::cuda::current_device(), pages.list.data(), pages.list.size(),
                               &mapping, &base));
    return {base, [mapping](void * /*base*/) {
                if (!forked) {
                    (void)treering_import_close(mapping);
                }
            }};
}

}  // namespace treering::ipc

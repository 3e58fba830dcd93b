/* Capacity, cuMemAlloc memory, peers, and finding entry points. */
#include <sys/resource.h>

#include "support.h"

TEST(exactly_the_capacity_can_be_allocated_on_each_device) {
    for (int device = 0; device < 2; device++) {
        CUmemAllocationProp properties = on_device(device);
        CUmemGenericAllocationHandle handle = 0;
        OK(cuMemCreate(&handle, 80 * GIB, &properties, 0));
        assert_int_equal(cuMemCreate(&handle, PAGE, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    }
    CUdeviceptr address = 0;
    assert_int_equal(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(a_free_synchronises_the_device) {
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, PAGE + 1));
    assert_int_equal(free_bytes(), 80 * GIB - 2 * PAGE);
    CUstream stream = new_stream();
    OK(cuMemsetD8Async(address, 1, PAGE, stream));
    OK(cuMemFree(address));
    OK(cuStreamQuery(stream));
    treering_sim_counts counts = treering_sim_get_counts();
    assert_int_equal(counts.device_synchronizations, 1);
    assert_int_equal(counts.modelled_ns, 600000);
    BREAKS_RULE(cuMemFree(address), INVALID);
    BREAKS_RULE(cuMemFree(new_page()), INVALID);
}

TEST(a_transfer_cannot_run_into_the_next_allocation) {
    CUdeviceptr first = 0;
    CUdeviceptr second = 0;
    OK(cuMemAlloc(&first, 512));
    OK(cuMemAlloc(&second, 512));
    assert_int_equal(second, first + 512);
    BREAKS_RULE(cuMemsetD8(first, 1, 513), INVALID);
    BREAKS_RULE(cuMemsetD8(first, 1, SIZE_MAX), INVALID);
}

TEST(peer_access_opens_allocated_memory_and_peer_copies_need_none) {
    CUdeviceptr allocated = 0;
    OK(cuMemAlloc(&allocated, 4));
    CUdeviceptr mapped = new_page();
    OK(cuMemsetD32(mapped, 3, 1));
    OK(cuCtxSynchronize());

    OK(cuCtxSetCurrent(contexts[1]));
    CUdeviceptr local = 0;
    OK(cuMemAlloc(&local, 4));
    BREAKS_RULE(cuMemcpyDtoD(local, mapped, 4), INVALID);
    OK(cuMemcpyPeerAsync(local, contexts[1], mapped, contexts[0], 4, NULL));
    assert_int_equal(word_at(local, NULL), 3);

    BREAKS_RULE(cuMemsetD32(allocated, 1, 1), INVALID);
    OK(cuCtxEnablePeerAccess(contexts[0], 0));
    assert_int_equal(cuCtxEnablePeerAccess(contexts[0], 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    OK(cuMemsetD32(allocated, 1, 1));
}

static void *entry_point(const char *name, int version) {
    void *function = NULL;
    OK(cuGetProcAddress(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL));
    return function;
}

TEST(entry_points_follow_the_version_asked_for) {
    assert_ptr_equal(entry_point("cuMemAlloc", 12000), cuMemAlloc_v2);
    assert_ptr_equal(entry_point("cuMemMap", 13000), cuMemMap);
    assert_ptr_equal(entry_point("cuCtxSynchronize", 12080), cuCtxSynchronize);
    assert_ptr_equal(entry_point("cuCtxSynchronize", 13000), cuCtxSynchronize_v2);
    assert_null(entry_point("cuCtxRecordEvent", 12000));
    assert_null(entry_point("cudaMalloc", 13000));
    assert_null(entry_point("cuNothing", 13000));
}

static uint64_t peak_resident_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return (uint64_t)usage.ru_maxrss << 10;
}

TEST(gibibytes_go_through_pinned_memory_intact_and_take_little_of_the_host) {
    CUdeviceptr from = 0;
    CUdeviceptr to = 0;
    uint32_t *words = NULL;
    OK(cuMemAlloc(&from, 3 * GIB));
    OK(cuMemAlloc(&to, 3 * GIB));
    OK(cuMemHostAlloc((void **)&words, 3 * GIB, 0));
    OK(cuMemsetD32(from + GIB, 0x01020304, GIB / 2));
    OK(cuMemsetD32(from + GIB + 4, 5, 1));
    words[0] = 99;
    uint64_t resident_bytes = peak_resident_bytes();

    OK(cuMemcpyDtoH(words, from, 3 * GIB));
    assert_int_equal(words[0], 0);
    assert_int_equal(words[GIB / 4 + 1], 5);
    assert_int_equal(words[3 * GIB / 4 - 1], 0x01020304);
    words[PAGE] = 6;
    words[GIB / 2] = 7;
    OK(cuMemcpyHtoD(to, words, 3 * GIB));
    assert_in_range(peak_resident_bytes() - resident_bytes, 0, GIB / 4);

    assert_int_equal(word_at(to + 4 * PAGE, NULL), 6);
    assert_int_equal(word_at(to + GIB - 4, NULL), 0);
    assert_int_equal(word_at(to + GIB + 4, NULL), 5);
    assert_int_equal(word_at(to + 2 * GIB, NULL), 7);
    assert_int_equal(word_at(to + 2 * GIB + 8 * PAGE, NULL), 0x01020304);
    assert_int_equal(word_at(to + 3 * GIB - 4, NULL), 0x01020304);
}

TEST(pinned_copies_at_any_offset_agree_with_plain_memory) {
    enum { BYTES = 9 << 20 };
    CUdeviceptr device = 0;
    char *pinned = NULL;
    OK(cuMemAlloc(&device, BYTES));
    OK(cuMemHostAlloc((void **)&pinned, BYTES, 0));
    char *expected = calloc(BYTES, 1);
    char *seen = malloc(BYTES);
    for (size_t round = 0; round < 12; round++) {
        size_t start = round * 200003 % (3 << 20);
        size_t size_bytes = BYTES - start - round;
        OK(cuMemsetD32(device, (unsigned)(round % 11) * 0x01020304, BYTES / 4));
        OK(cuMemcpyDtoH(pinned + start, device + round, size_bytes));
        OK(cuMemcpyDtoH(expected + start, device + round, size_bytes));
        OK(cuMemcpyHtoD(device, pinned + round, BYTES - round));
        OK(cuMemcpyDtoH(seen, device, BYTES - round));
        assert_int_equal(memcmp(seen, expected + round, BYTES - round), 0);
        assert_int_equal(memcmp(pinned, expected, BYTES), 0);
    }
    free(seen);
    free(expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(exactly_the_capacity_can_be_allocated_on_each_device),
        CASE(a_free_synchronises_the_device),
        CASE(a_transfer_cannot_run_into_the_next_allocation),
        CASE(peer_access_opens_allocated_memory_and_peer_copies_need_none),
        CASE(entry_points_follow_the_version_asked_for),
        CASE(gibibytes_go_through_pinned_memory_intact_and_take_little_of_the_host),
        CASE(pinned_copies_at_any_offset_agree_with_plain_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

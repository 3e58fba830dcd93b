/* The GPU check's kernels. Word i of a block filled with a seed holds seed + i. Every parameter but
 * a tensor map is 64 bits wide, so that the caller needs no types. NVRTC compiles this without
 * headers. */
typedef unsigned long long u64;

#define FOR_EACH(index, count)                                                    \
    for (u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x; index < (count); \
         index += (u64)gridDim.x * blockDim.x)

static __device__ void pause_for(u64 nanoseconds) {
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
}

static __device__ void write_words(unsigned *words, u64 count, u64 seed) {
    FOR_EACH(index, count) {
        words[index] = (unsigned)(seed + index);
    }
}

static __device__ void check_words(const unsigned *words, u64 count, u64 seed, u64 *wrong) {
    FOR_EACH(index, count) {
        if (words[index] != (unsigned)(seed + index)) {
            atomicAdd(wrong, 1ULL);
        }
    }
}

extern "C" __global__ void spin(u64 nanoseconds) {
    pause_for(nanoseconds);
}

extern "C" __global__ void fill(unsigned *words, u64 count, u64 seed) {
    write_words(words, count, seed);
}

extern "C" __global__ void count_wrong(const unsigned *words, u64 count, u64 seed, u64 *wrong) {
    check_words(words, count, seed, wrong);
}

/* Reads and writes every byte once, 16 at a time. */
extern "C" __global__ void invert(uint4 *vectors, u64 count) {
    FOR_EACH(index, count) {
        uint4 vector = vectors[index];
        vectors[index] = make_uint4(~vector.x, ~vector.y, ~vector.z, ~vector.w);
    }
}

/* Adds 1 to each word, reaching neighbouring 512-byte blocks through different aliases. */
extern "C" __global__ void increment_through_both(unsigned *even, unsigned *odd, u64 count) {
    FOR_EACH(index, count) {
        unsigned *words = index / 128 % 2 ? odd : even;
        words[index] += 1;
    }
}

/* Reads bytes that are not its own, as a kernel that overshoots a tensor does. */
extern "C" __global__ void count_bytes_read(const volatile unsigned char *bytes, u64 count,
                                            u64 *tally) {
    FOR_EACH(index, count) {
        /* The second word makes the result depend on what was read. */
        atomicAdd(&tally[1], (u64)bytes[index]);
        atomicAdd(&tally[0], 1ULL);
    }
}

/* The words of a chain's tally. */
enum { WRONG_WORDS, EARLY_STARTS, FINISHED_BLOCKS };

/* A link in a chain of programmatic dependent launches lets its successor start at once, waits for
 * its predecessor as it must, and then takes its time, so that the two really overlap. */
static __device__ void join_chain(u64 link, u64 *tally) {
    if (blockIdx.x == 0 && threadIdx.x == 0 &&
        atomicAdd(&tally[FINISHED_BLOCKS], 0ULL) < link * gridDim.x) {
        atomicAdd(&tally[EARLY_STARTS], 1ULL);
    }
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    pause_for(20000);
}

static __device__ void leave_chain(u64 *tally) {
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicAdd(&tally[FINISHED_BLOCKS], 1ULL);
    }
}

extern "C" __global__ void chained_fill(unsigned *words, u64 count, u64 seed, u64 link,
                                        u64 *tally) {
    join_chain(link, tally);
    write_words(words, count, seed);
    leave_chain(tally);
}

extern "C" __global__ void chained_count_wrong(const unsigned *words, u64 count, u64 seed, u64 link,
                                               u64 *tally) {
    join_chain(link, tally);
    check_words(words, count, seed, &tally[WRONG_WORDS]);
    leave_chain(tally);
}

#if __CUDA_ARCH__ >= 900

enum { TILE_ROWS = 32, TILE_WORDS = 80 }; /* as in tensor_map.py */

/* A CUtensorMap. */
struct __align__(64) tensor_map {
    u64 opaque[16];
};

static __device__ unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

static __device__ void start_tile_load(unsigned tile, const tensor_map *source, int column, int row,
                                       unsigned barrier) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                 "r"(4 * TILE_ROWS * TILE_WORDS)
                 : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile),
        "l"(source), "r"(column), "r"(row), "r"(barrier)
        : "memory");
}

static __device__ bool first_phase_is_over(unsigned barrier) {
    unsigned over;
    asm volatile(
        "{ .reg .pred over; mbarrier.try_wait.parity.shared::cta.b64 over, [%1], 0;"
        " selp.u32 %0, 1, 0, over; }"
        : "=r"(over)
        : "r"(barrier)
        : "memory");
    return over;
}

/* Each block loads one tile by TMA, and stores it with ordinary writes. */
extern "C" __global__ void copy_by_tiles(const __grid_constant__ tensor_map source,
                                         unsigned *target, u64 row_words) {
    __shared__ __align__(128) unsigned tile[TILE_ROWS * TILE_WORDS];
    __shared__ u64 loaded;
    unsigned barrier = shared_address(&loaded), tiles_across = row_words / TILE_WORDS;
    int column = blockIdx.x % tiles_across * TILE_WORDS,
        row = blockIdx.x / tiles_across * TILE_ROWS;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); /* for the TMA to see it */
        start_tile_load(shared_address(tile), &source, column, row, barrier);
    }
    __syncthreads();
    while (!first_phase_is_over(barrier)) {
    }
    for (unsigned index = threadIdx.x; index < TILE_ROWS * TILE_WORDS; index += blockDim.x) {
        target[(row + index / TILE_WORDS) * row_words + column + index % TILE_WORDS] = tile[index];
    }
}

#endif

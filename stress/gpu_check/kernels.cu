/* The GPU check's kernels. Word i of a block filled with a seed holds seed + i. Every parameter is
 * 64 bits wide, so that the caller needs no types. */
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

/* A link in a chain of programmatic dependent launches lets its successor start at once, waits for
 * its predecessor as it must, and then takes its time, so that the two really overlap. */
static __device__ void join_chain() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    pause_for(20000);
}

extern "C" __global__ void chained_fill(unsigned *words, u64 count, u64 seed) {
    join_chain();
    write_words(words, count, seed);
}

extern "C" __global__ void chained_count_wrong(const unsigned *words, u64 count, u64 seed,
                                               u64 *wrong) {
    join_chain();
    check_words(words, count, seed, wrong);
}

/* Modules and launches. Any image loads and has every function; a launch takes its turn in the
 * stream and computes nothing. */
#include "driver/handles.h"
#include "driver/results.h"

static char the_module, the_function;

CUresult sim_launch(CUstream stream, const sim_work *work) {
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    SIM_REQUIRE(queue->device == sim_current_device(), CUDA_ERROR_INVALID_HANDLE,
                "the stream belongs to another context");
    if (work->kind == SIM_NOTHING) {
        sim_results_await(queue);
    }
    return sim_submit(queue, work);
}

/* The parameters are the driver's, and most mean nothing to a kernel that does nothing. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
                        unsigned int grid_z, unsigned int block_x, unsigned int block_y,
                        unsigned int block_z, unsigned int shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return sim_launch(stream, &(sim_work){.kind = SIM_NOTHING});
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(config);
    return sim_launch(config->hStream, &(sim_work){.kind = SIM_NOTHING});
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
                                   unsigned int grid_z, unsigned int block_x, unsigned int block_y,
                                   unsigned int block_z, unsigned int shared_bytes, CUstream stream,
                                   void **parameters) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return sim_launch(stream, &(sim_work){.kind = SIM_NOTHING});
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(function);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    return sim_submit(
        queue, &(sim_work){.kind = SIM_HOST_FUNCTION, .function = function, .argument = argument});
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(module);
    SIM_REQUIRE_POINTER(image);
    *module = (CUmodule)&the_module;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    return cuModuleLoadData(module, path);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int option_count,
                            CUjit_option *options, void **values) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
    SIM_ENTER(SIM_NEEDS_INIT);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(function);
    *function = (CUfunction)&the_function;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(value);
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
             : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS            ? 32
                                                                  : 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    SIM_ENTER(SIM_NEEDS_INIT);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
    SIM_ENTER(SIM_NEEDS_INIT);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function,
                                                     int block_threads, size_t shared_bytes) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE(blocks && block_threads > 0, CUDA_ERROR_INVALID_VALUE, "the block is empty");
    *blocks = (int)sim_min(32, sim_max(1, 2048 / (uint64_t)block_threads));
    return CUDA_SUCCESS;
}

/* Triton's launcher sizes the device's printf buffer before its first launch. */
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(value);
    *value = SIM_MIB;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return CUDA_SUCCESS;
}

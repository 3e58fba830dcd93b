/* Graphs made by stream capture. A graph keeps addresses, not memory: each launch resolves them
 * again, and faults if one is no longer mapped. */
#include "device/capture.h"
#include "driver/handles.h"
#include "driver/results.h"
#include "driver/user_objects.h"

typedef struct {
    sim_slot slot;
    sim_work_list work;
    sim_references references;
} stored_graph;

static sim_pool graphs = {.item_bytes = sizeof(stored_graph)};
static sim_pool executables = {.item_bytes = sizeof(stored_graph)};

static CUresult find(const sim_pool *pool, const void *handle, stored_graph **found) {
    *found = sim_pool_find(pool, handle);
    SIM_REQUIRE(*found, CUDA_ERROR_INVALID_VALUE, "graph %p is unknown, or was destroyed", handle);
    return CUDA_SUCCESS;
}

static void let_go(stored_graph *stored) {
    sim_results_release(&stored->work);
    free(stored->work.items);
    sim_references_drop(&stored->references);
}

static CUresult destroy(sim_pool *pool, const void *handle) {
    stored_graph *stored = NULL;
    SIM_TRY(find(pool, handle, &stored));
    let_go(stored);
    sim_pool_give(pool, stored);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    if (!sim_is_ordinary() || !mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) {
        SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
        SIM_REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE,
                    "unknown capture mode");
    }
    CUstreamCaptureMode previous = sim_thread()->capture_mode;
    sim_thread()->capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    SIM_REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE,
                "unknown capture mode");
    SIM_REQUIRE(!queue->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "the legacy stream cannot capture");
    SIM_REQUIRE(!queue->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stored_graph *stored = sim_pool_take(&graphs);
    if (!stored) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    sim_capture_begin(queue, mode, (CUgraph)stored, &stored->work);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    CUgraph captured = NULL;
    CUresult result = sim_capture_end(queue, &captured);
    if (captured && (result != CUDA_SUCCESS || !graph)) {
        destroy(&graphs, captured);
        captured = NULL;
    }
    if (graph) {
        *graph = captured;
    }
    return result;
}

/* Nodes have no handles here, so only their number can be asked for. */
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(count);
    stored_graph *stored = NULL;
    SIM_TRY(find(&graphs, graph, &stored));
    *count = stored->work.count;
    return nodes ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    (void)flags;
    SIM_REQUIRE_POINTER(executable);
    stored_graph *source = NULL;
    SIM_TRY(find(&graphs, graph, &source));
    stored_graph *copy = sim_pool_take(&executables);
    if (!copy) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    sim_work_list *work = &copy->work;
    work->items = sim_grow(NULL, &work->capacity, source->work.count, sizeof(sim_work));
    for (; work->count < source->work.count; work->count++) {
        work->items[work->count] = source->work.items[work->count];
    }
    sim_results_retain(work);
    copy->references = sim_references_copy(&source->references);
    *executable = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    stored_graph *stored = NULL;
    SIM_TRY(find(&executables, executable, &stored));
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    if (queue->capture) {
        return sim_capture_break(queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "a graph cannot be launched into a capturing stream");
    }
    for (size_t index = 0; index < stored->work.count; index++) {
        const sim_work *work = &stored->work.items[index];
        if (!sim_results_replay(queue, work)) {
            SIM_TRY(sim_submit(queue, work));
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE(flags <= CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    stored_graph *stored = NULL;
    SIM_TRY(find(&graphs, graph, &stored));
    return sim_references_add(&stored->references, object, count, flags != 0);
}

static CUresult destroy_graph(CUgraph graph) {
    SIM_ENTER_AS("cuGraphDestroy", SIM_NEEDS_INIT);
    return destroy(&graphs, graph);
}

static CUresult destroy_executable(CUgraphExec executable) {
    SIM_ENTER_AS("cuGraphExecDestroy", SIM_NEEDS_INIT);
    return destroy(&executables, executable);
}

CUresult cuGraphDestroy(CUgraph graph) {
    CUresult result = destroy_graph(graph);
    sim_user_objects_destroy_dropped();
    return result;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CUresult result = destroy_executable(executable);
    sim_user_objects_destroy_dropped();
    return result;
}

static void empty(sim_pool *pool) {
    for (stored_graph *stored = NULL; (stored = sim_pool_next(pool, stored));) {
        let_go(stored);
    }
    sim_pool_reset(pool);
}

void sim_graphs_reset(void) {
    empty(&graphs);
    empty(&executables);
    sim_user_objects_reset();
}

/* Stream capture and its rules, after the CUDA programming guide's "Prohibited and Unhandled
 * Operations" and cuThreadExchangeStreamCaptureMode. Breaking one invalidates the capture. */
#ifndef SIM_CAPTURE_H
#define SIM_CAPTURE_H

#include "device/queue.h"

enum { SIM_MAX_CAPTURE_STREAMS = 128 };

/* A graph's work in the order it was captured, which is one of the orders it may run in. */
typedef struct {
    sim_work *items;
    size_t count, capacity;
} sim_work_list;

/* For each stream in a capture, how much of its captured work comes before some point. */
typedef struct {
    uint32_t seen[SIM_MAX_CAPTURE_STREAMS];
} sim_capture_clock;

typedef struct sim_capture {
    struct sim_capture *next;
    uint64_t id;
    CUstreamCaptureMode mode;
    const sim_thread_state *thread;
    bool invalidated;
    CUgraph graph;
    sim_work_list *work;
    size_t member_count; /* The first member began the capture. */
    sim_queue *members[SIM_MAX_CAPTURE_STREAMS];
    sim_capture_clock clocks[SIM_MAX_CAPTURE_STREAMS];
} sim_capture;

void sim_capture_begin(sim_queue *queue, CUstreamCaptureMode mode, CUgraph graph,
                       sim_work_list *work);
/* Sets `graph` whenever the capture has ended; after an error it is only fit to be destroyed. */
CUresult sim_capture_end(sim_queue *queue, CUgraph *graph);
CUresult sim_capture_add(sim_queue *queue, const sim_work *work);

/* NULL once that capture has ended. */
sim_capture *sim_capture_with_id(uint64_t id);
CUresult sim_capture_record(sim_queue *queue, sim_capture_clock *clock);
/* Makes `queue` wait for a point in `capture`, which brings it into that capture. */
CUresult sim_capture_wait(sim_queue *queue, sim_capture *capture, const sim_capture_clock *clock);

/* Invalidates `capture` and records the violation. */
CUresult sim_capture_break(sim_capture *capture, CUresult error, const char *reason);

/* Each of these fails if what it names is not allowed now. */
CUresult sim_capture_check_unsafe_call(void);
CUresult sim_capture_check_legacy_use(const sim_queue *queue);
CUresult sim_capture_check_device_wait(int device);

/* The capture on a blocking stream that keeps `queue`, if it is a legacy stream, from being used.
 */
sim_capture *sim_capture_blocking(const sim_queue *queue);
/* Needs no lock. */
bool sim_capture_anywhere(void);
void sim_captures_reset(void);

#endif

/* Empties every module, each before those that it refers to. */
#include "device/address_space.h"
#include "device/capacity.h"
#include "device/capture.h"
#include "device/host_memory.h"
#include "device/labels.h"
#include "driver/handles.h"

void treering_sim_reset(const treering_sim_config *config) {
    SIM_LOCKED();
    sim_queues_reset();
    sim_captures_reset();
    sim_graphs_reset();
    sim_streams_reset();
    sim_events_reset();
    sim_address_space_reset();
    sim_physical_reset();
    sim_host_memory_reset();
    sim_labels_reset();
    sim_capacity_reset();
    sim_calls_reset();
    sim_state_reset(config);
}

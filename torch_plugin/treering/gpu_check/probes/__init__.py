"""The parts of the GPU check that touch the device. A stage starts each in its own process."""

# The C speed benchmarks. c10_speed.cpp is built by c10_speed.py, against the installed PyTorch.
find_path(JEMALLOC_INCLUDE_DIR jemalloc/jemalloc.h)
find_library(JEMALLOC_LIBRARY jemalloc)
if(NOT JEMALLOC_INCLUDE_DIR OR NOT JEMALLOC_LIBRARY OR TREERING_SANITIZE)
  return()
endif()

foreach(program api_speed heap_scaling)
  add_executable(bench_${program} ${program}.c contenders.c)
  target_include_directories(bench_${program} SYSTEM PRIVATE ${JEMALLOC_INCLUDE_DIR})
  target_link_libraries(bench_${program}
    PRIVATE ${JEMALLOC_LIBRARY} treering treering_simulator cuda_headers Threads::Threads)
endforeach()

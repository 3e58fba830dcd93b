file(GLOB sources CONFIGURE_DEPENDS *.c)

# The shared library is the product. Tests link the static one, which keeps its assertions, and
# whose calls between files can be wrapped to inject faults.
add_library(treering SHARED ${sources})
add_library(treering_core STATIC EXCLUDE_FROM_ALL ${sources})
target_compile_options(treering_core PRIVATE -UNDEBUG)

foreach(target treering treering_core)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  # Vectorised counters stall on the scalar stores that came just before them.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-plt -fno-tree-vectorize)
  target_link_libraries(${target} PRIVATE
    $<BUILD_INTERFACE:cuda_headers> Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

if(TREERING_BUILD_TESTS)
  foreach(area bad_input costs free_index graphs guards inspection ledger pools processes stitching
               streams waiting)
    treering_add_test(core_${area}
      SOURCES ${PROJECT_SOURCE_DIR}/tests/c/core/test_${area}.c
      LIBRARIES treering_core treering_simulator Threads::Threads)
  endforeach()
  treering_add_test(core_released_api
    SOURCES ${PROJECT_SOURCE_DIR}/tests/c/core/test_released_api.c
    LIBRARIES treering treering_simulator)
  target_include_directories(core_free_index PRIVATE .)
  target_include_directories(core_graphs PRIVATE .)
  target_include_directories(core_streams PRIVATE .)
  target_include_directories(core_waiting PRIVATE .)
endif()

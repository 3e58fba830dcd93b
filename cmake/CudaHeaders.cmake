# Defines cuda_headers. Only headers are needed: the driver is loaded at run time.
# They come from the CUDA Toolkit or, where there is none that is new enough, from NVIDIA's wheels.

function(_treering_check_cuda_version result directory)
  file(STRINGS ${directory}/cuda.h line REGEX "^#define CUDA_VERSION +[0-9]+")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(version LESS 13000 OR NOT EXISTS ${directory}/crt/host_defines.h)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Where CUDA_HOME is set it names the only toolkit to consider.
function(_treering_header_candidates result)
  if(DEFINED ENV{CUDA_HOME})
    set(candidates $ENV{CUDA_HOME}/include)
  else()
    set(candidates $ENV{CUDA_PATH}/include /usr/local/cuda/include /opt/cuda/include /usr/include)
  endif()
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(Python3_FOUND)
    execute_process(
      COMMAND ${Python3_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
      OUTPUT_VARIABLE wheels ERROR_QUIET)
    list(TRANSFORM wheels APPEND /cu13/include)
    list(APPEND candidates ${wheels})
  endif()
  set(${result} ${candidates} PARENT_SCOPE)
endfunction()

if(NOT EXISTS "${TREERING_CUDA_INCLUDE_DIR}/cuda.h")
  _treering_header_candidates(candidates)
  foreach(directory IN LISTS candidates)
    if(EXISTS ${directory}/cuda.h)
      set(usable TRUE)
      _treering_check_cuda_version(usable ${directory})
      if(usable)
        set(TREERING_CUDA_INCLUDE_DIR ${directory} CACHE PATH "Where cuda.h is" FORCE)
        break()
      endif()
    endif()
  endforeach()
endif()
if(NOT EXISTS "${TREERING_CUDA_INCLUDE_DIR}/cuda.h")
  message(FATAL_ERROR
    "CUDA 13's headers were not found. Set CUDA_HOME to a CUDA Toolkit, or get the headers alone "
    "with `pip install nvidia-cuda-runtime nvidia-cuda-crt`.")
endif()
message(STATUS "CUDA headers: ${TREERING_CUDA_INCLUDE_DIR}")
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${TREERING_CUDA_INCLUDE_DIR})

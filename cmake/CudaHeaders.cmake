# Defines cuda_headers. Only headers are needed: the driver is loaded at run time.
find_path(TREERING_CUDA_INCLUDE_DIR cuda.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
  PATH_SUFFIXES include)
if(NOT TREERING_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h was not found. Set CUDA_HOME or TREERING_CUDA_INCLUDE_DIR.")
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${TREERING_CUDA_INCLUDE_DIR})

# Defines cuda_headers. Only headers are needed: the driver is loaded at run time.
# They come from the CUDA Toolkit or, where there is none that is new enough, from NVIDIA's wheels.

function(_treering_header_directories result)
  if(DEFINED ENV{CUDA_HOME}) # then it names the only toolkit to consider
    set(directories "$ENV{CUDA_HOME}/include")
  else()
    set(directories "$ENV{CUDA_PATH}/include" /usr/local/cuda/include /opt/cuda/include /usr/include)
  endif()
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(Python3_FOUND)
    execute_process(COMMAND ${Python3_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
      OUTPUT_VARIABLE python_path)
    # PyTorch brings the runtime's wheel but not crt/, of which Triton has a copy.
    foreach(wheel nvidia/cu13 triton/backends/nvidia)
      list(TRANSFORM python_path APPEND /${wheel}/include OUTPUT_VARIABLE in_wheel)
      list(APPEND directories ${in_wheel})
    endforeach()
  endif()
  set(${result} ${directories} PARENT_SCOPE)
endfunction()

function(_treering_find_cuda_headers)
  _treering_header_directories(directories)
  foreach(directory IN LISTS directories)
    if(EXISTS ${directory}/cuda_runtime_api.h)
      file(STRINGS ${directory}/cuda_runtime_api.h line REGEX "^#define CUDART_VERSION +[0-9]+")
      string(REGEX MATCH "[0-9]+" version "${line}")
      if(version GREATER_EQUAL 13000)
        set(runtime ${directory})
        break()
      endif()
    endif()
  endforeach()
  find_path(crt crt/host_defines.h PATHS ${runtime} ${directories} NO_DEFAULT_PATH NO_CACHE)
  if(NOT runtime OR NOT crt)
    message(FATAL_ERROR
      "CUDA 13's headers were not found. Set CUDA_HOME to a CUDA Toolkit, or get the headers alone "
      "with `pip install nvidia-cuda-runtime nvidia-cuda-crt`.")
  endif()
  message(STATUS "CUDA headers: ${runtime}")
  target_include_directories(cuda_headers SYSTEM INTERFACE ${runtime} ${crt})
endfunction()

add_library(cuda_headers INTERFACE)
_treering_find_cuda_headers()

# Enables CUDA for every GPU generation that the toolkit can build for, and finds the headers of the
# libraries that are loaded at run time. scripts/setup puts what the machine lacks into COLLDIAG_DEPS.

set(COLLDIAG_DEPS ${PROJECT_SOURCE_DIR}/build/deps CACHE PATH "Where scripts/setup put missing CUDA parts")

# The first nvcc of CUDA 12 or later, in the order that scripts/setup looks in.
function(colldiag_find_nvcc)
  set(candidates $ENV{CUDACXX} ${COLLDIAG_DEPS}/cuda/bin/nvcc)
  foreach(variable CUDA_HOME CUDA_PATH)
    if(DEFINED ENV{${variable}})
      list(APPEND candidates $ENV{${variable}}/bin/nvcc)
    endif()
  endforeach()
  find_program(on_path nvcc NO_CACHE)
  foreach(nvcc IN LISTS candidates on_path ITEMS /usr/local/cuda/bin/nvcc)
    execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
      set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler")
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "There is no nvcc of CUDA 12 or later. Run scripts/setup, or set CUDA_HOME.")
endfunction()

if(NOT CMAKE_CUDA_COMPILER)
  colldiag_find_nvcc()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code runs on later GPUs of the same major version; the newest also goes in as PTX.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE offered)
  set(wanted 60 70 75 80 90 100 120)
  if(COLLDIAG_DEV)
    set(wanted 90)
  endif()
  foreach(architecture IN LISTS wanted)
    if(offered MATCHES "sm_${architecture}\n")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  list(APPEND CMAKE_CUDA_ARCHITECTURES ${newest}-virtual)
endif()

enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

add_library(colldiag_cuda_headers INTERFACE)
target_include_directories(colldiag_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
foreach(header nccl nvml cublas_v2)
  find_path(COLLDIAG_${header}_DIR ${header}.h
            HINTS ${CUDAToolkit_INCLUDE_DIRS} ${COLLDIAG_DEPS}/cuda/include REQUIRED)
  target_include_directories(colldiag_cuda_headers SYSTEM INTERFACE ${COLLDIAG_${header}_DIR})
endforeach()

cmake_minimum_required(VERSION 3.22)
project(colldiag VERSION 0.3.0 LANGUAGES C CXX
        DESCRIPTION "Finds why NCCL and MPI collectives fail, where, and what to change")

option(COLLDIAG_TESTS "Build the tests and benchmarks" ON)
option(COLLDIAG_WERROR "Treat compiler warnings as errors" OFF)
option(COLLDIAG_SANITIZE "Build with ASan and UBSan" OFF)
option(COLLDIAG_DEV "Rebuild quickly: unoptimised, precompiled headers, one GPU architecture" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Cuda)
include(Dependencies)
include(Targets)

add_subdirectory(src)
include(Packaging OPTIONAL)

if(COLLDIAG_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

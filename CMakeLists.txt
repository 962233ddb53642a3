cmake_minimum_required(VERSION 3.24)
project(boxkernels LANGUAGES CXX)

option(BOXKERNELS_WERROR "Treat compiler warnings as errors" "$ENV{BOXKERNELS_WERROR}")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Link-time optimisation would mix the instruction sets.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${BOXKERNELS_WERROR})

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

add_subdirectory(csrc/cpu)

set(BOXKERNELS_CUDA "" CACHE STRING "AUTO, ON or OFF; if empty, the environment variable, or AUTO")
set(cuda_wanted ${BOXKERNELS_CUDA} $ENV{BOXKERNELS_CUDA} AUTO)
list(GET cuda_wanted 0 cuda_wanted)
string(TOUPPER ${cuda_wanted} cuda_wanted)
if(NOT cuda_wanted MATCHES "^(AUTO|ON|OFF|1|0)$")
  message(FATAL_ERROR "BOXKERNELS_CUDA must be AUTO, ON or OFF, got ${cuda_wanted}")
endif()
if(cuda_wanted)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # It may have been installed since the last look.
  endif()
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(csrc/cuda)
  elseif(NOT cuda_wanted STREQUAL "AUTO")
    message(FATAL_ERROR "BOXKERNELS_CUDA is ON, but no working nvcc is on the PATH or in CUDACXX")
  endif()
endif()

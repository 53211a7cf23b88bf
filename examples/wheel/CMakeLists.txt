cmake_minimum_required(VERSION 3.26)
project(gpu_scale LANGUAGES CXX)

# SCALE_FAULT plants one of the usual mistakes, for the plan `faults`.
if(SCALE_FAULT STREQUAL "cpu-only")
  set(backend src/cpu.cpp)
else()
  enable_language(CUDA)
  set(backend src/cuda.cu)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE WITH_SOABI src/module.cpp ${backend})
install(TARGETS _native DESTINATION gpu_scale)

if(SCALE_FAULT STREQUAL "library-left-out")
  add_library(extras SHARED src/cpu.cpp)
  target_link_libraries(_native PRIVATE -Wl,--no-as-needed extras)
endif()

cmake_minimum_required(VERSION 3.18)
project(saxpy LANGUAGES CXX)

set(SAXPY_BACKEND opencl CACHE STRING "cuda, hip, opencl or sycl")
set(CMAKE_CXX_STANDARD 17)

if(SAXPY_BACKEND STREQUAL "cuda")
  enable_language(CUDA)
  add_library(saxpy src/cuda.cu)
  # A user who enables only C++ gets CUDA's runtime from here.
  target_link_libraries(saxpy INTERFACE $<INSTALL_INTERFACE:CUDA::cudart_static>)
  set(dependency CUDAToolkit)
elseif(SAXPY_BACKEND STREQUAL "hip" AND
       (CMAKE_HIP_PLATFORM STREQUAL "nvidia" OR "$ENV{HIP_PLATFORM}" STREQUAL "nvidia"))
  # On NVIDIA, find_package(hip) gives empty targets or AMD's runtime.
  cmake_minimum_required(VERSION 3.28)
  enable_language(HIP)
  add_library(saxpy src/hip.cpp)
  set_source_files_properties(src/hip.cpp PROPERTIES LANGUAGE HIP)
  target_link_libraries(saxpy INTERFACE $<INSTALL_INTERFACE:CUDA::cudart_static>)
  set(dependency CUDAToolkit)
elseif(SAXPY_BACKEND STREQUAL "hip")
  find_package(hip REQUIRED)
  add_library(saxpy src/hip.cpp)
  target_link_libraries(saxpy PRIVATE hip::device)
  set(dependency hip)
elseif(SAXPY_BACKEND STREQUAL "opencl")
  find_package(OpenCL REQUIRED)
  add_library(saxpy src/opencl.cpp)
  target_link_libraries(saxpy PRIVATE OpenCL::OpenCL)
  set(dependency OpenCL)
elseif(SAXPY_BACKEND STREQUAL "sycl")
  add_library(saxpy src/sycl.cpp)
  target_compile_options(saxpy PRIVATE -fsycl)
  # The device code is finished when a program is linked.
  target_link_options(saxpy PUBLIC -fsycl)
else()
  message(FATAL_ERROR "SAXPY_BACKEND is '${SAXPY_BACKEND}'; choose cuda, hip, opencl or sycl")
endif()
target_include_directories(saxpy PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
include(cmake/install.cmake)

add_executable(saxpy-bench bench/bench.cpp)
target_link_libraries(saxpy-bench PRIVATE saxpy)

enable_testing()
add_executable(saxpy-test tests/test.cpp)
target_link_libraries(saxpy-test PRIVATE saxpy)
# One element, one short of a block, one past it, and many blocks.
foreach(length 1 255 257 1000003)
  add_test(NAME length-${length} COMMAND saxpy-test ${length})
endforeach()

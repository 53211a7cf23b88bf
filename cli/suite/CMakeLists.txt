# Builds the benchmark suite, one program, with the back end that suits a cell's vendor and toolkit.
cmake_minimum_required(VERSION 3.18)

set(SUITE_VENDOR cpu CACHE STRING "nvidia (CUDA), amd (HIP) or cpu (OpenCL)")
set(SUITE_TOOLKIT system CACHE STRING "The toolkit's name; with vendor nvidia, a ROCm selects HIP")
set(SUITE_ARCH none CACHE STRING "The GPU to build for, such as sm_90 or gfx90a")

# CMake's HIP language needs hints to find its way around Debian's ROCm; hipcc needs none anywhere.
if(SUITE_VENDOR STREQUAL "amd" AND NOT DEFINED CMAKE_CXX_COMPILER)
  set(CMAKE_CXX_COMPILER hipcc)
endif()

if(SUITE_ARCH MATCHES "^(sm_|gfx)")
  string(REPLACE "sm_" "" target "${SUITE_ARCH}")
  foreach(variable CMAKE_CUDA_ARCHITECTURES CMAKE_HIP_ARCHITECTURES GPU_TARGETS AMDGPU_TARGETS)
    set(${variable} "${target}" CACHE STRING "")
  endforeach()
endif()

project(kernelyard-suite LANGUAGES CXX)

foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_STANDARD 17)
endforeach()

add_executable(suite main.cpp)
target_compile_options(suite PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

if(SUITE_VENDOR STREQUAL "nvidia" AND SUITE_TOOLKIT MATCHES "^rocm")
  # The hip package serves AMD alone.
  enable_language(HIP)
  target_sources(suite PRIVATE gpu.cpp)
  set_source_files_properties(gpu.cpp PROPERTIES LANGUAGE HIP)
  target_compile_definitions(suite PRIVATE SUITE_HIP)
elseif(SUITE_VENDOR STREQUAL "nvidia")
  enable_language(CUDA)
  target_sources(suite PRIVATE gpu.cpp)
  set_source_files_properties(gpu.cpp PROPERTIES LANGUAGE CUDA)
elseif(SUITE_VENDOR STREQUAL "amd")
  # ROCm 5.2's package asks for policies that CMake 4 has dropped.
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  find_package(hip REQUIRED)
  target_sources(suite PRIVATE gpu.cpp)
  target_compile_definitions(suite PRIVATE SUITE_HIP)
  target_link_libraries(suite PRIVATE hip::device)
elseif(SUITE_VENDOR STREQUAL "cpu")
  find_package(OpenCL REQUIRED)
  file(READ kernels.cl kernels)
  file(CONFIGURE OUTPUT kernels.cl.inc CONTENT [[R"opencl(@kernels@)opencl"]] @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels.cl)
  target_sources(suite PRIVATE opencl.cpp)
  target_include_directories(suite PRIVATE "${PROJECT_BINARY_DIR}")
  target_link_libraries(suite PRIVATE OpenCL::OpenCL)
else()
  message(FATAL_ERROR "SUITE_VENDOR must be nvidia, amd or cpu, not '${SUITE_VENDOR}'")
endif()

# A Find module of the project's own.
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(CudaRuntime REQUIRED)
add_executable(probe src/runtime.cpp)
target_include_directories(probe PRIVATE ${CudaRuntime_INCLUDE_DIR})
target_link_libraries(probe ${CudaRuntime_LIBRARY})

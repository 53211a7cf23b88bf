# A project's own module for NCCL, which is packed apart from the toolkit. pip's has no libnccl.so,
# so the right folder is not enough.
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(CUDA REQUIRED)
find_package(NCCL REQUIRED)
add_executable(probe src/nccl.cpp)
target_include_directories(probe PRIVATE ${NCCL_INCLUDE_DIR} ${CUDA_INCLUDE_DIRS})
target_link_libraries(probe ${NCCL_LIBRARY})

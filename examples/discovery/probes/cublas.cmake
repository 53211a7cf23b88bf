# FindCUDA again, with cuBLAS. For a few releases, the list of its libraries named cublas_device,
# which CUDA 10 dropped.
find_package(CUDA REQUIRED)
cuda_add_executable(probe src/cublas.cpp)
target_link_libraries(probe ${CUDA_CUBLAS_LIBRARIES})

# The module that CMake has deprecated since 3.10, and that many projects still use.
find_package(CUDA REQUIRED)
cuda_add_executable(probe src/kernel.cu)

# Finds the CUDA runtime as many projects do: take nvcc from PATH, and expect NVIDIA's own tree
# around it. Sets CudaRuntime_INCLUDE_DIR and CudaRuntime_LIBRARY.
find_program(CudaRuntime_NVCC nvcc)
get_filename_component(_bin "${CudaRuntime_NVCC}" DIRECTORY)
find_path(CudaRuntime_INCLUDE_DIR cuda_runtime_api.h PATHS "${_bin}/../include" NO_DEFAULT_PATH)
find_library(CudaRuntime_LIBRARY cudart PATHS "${_bin}/../lib64" NO_DEFAULT_PATH)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CudaRuntime DEFAULT_MSG CudaRuntime_LIBRARY CudaRuntime_INCLUDE_DIR)

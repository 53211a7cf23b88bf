# Finds NCCL as many projects do: under NCCL_ROOT_DIR, which it does not take from the environment,
# or in the toolkit that FindCUDA found. Sets NCCL_INCLUDE_DIR and NCCL_LIBRARY.
set(NCCL_ROOT_DIR "" CACHE PATH "The folder that holds NCCL")
set(_roots ${NCCL_ROOT_DIR} ${CUDA_TOOLKIT_ROOT_DIR})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${_roots} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY nccl HINTS ${_roots} PATH_SUFFIXES lib lib64)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL DEFAULT_MSG NCCL_INCLUDE_DIR NCCL_LIBRARY)

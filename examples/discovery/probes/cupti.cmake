# FindCUDA with CUPTI, which is sought inside the toolkit. pip puts it elsewhere, and has no
# libcupti.so.
find_package(CUDA REQUIRED)
find_path(CUDA_CUPTI_INCLUDE_DIR cupti.h
  PATHS ${CUDA_TOOLKIT_ROOT_DIR}/extras/CUPTI/include ${CUDA_INCLUDE_DIRS} NO_DEFAULT_PATH)
# FindCUDA knows only extras/CUPTI, which not every toolkit has.
find_library(CUDA_cupti_LIBRARY cupti PATHS ${CUDA_TOOLKIT_ROOT_DIR} PATH_SUFFIXES lib64 lib)
add_executable(probe src/cupti.cpp)
target_include_directories(probe PRIVATE ${CUDA_CUPTI_INCLUDE_DIR} ${CUDA_INCLUDE_DIRS})
target_link_libraries(probe ${CUDA_cupti_LIBRARY})

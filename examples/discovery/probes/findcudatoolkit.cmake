# FindCUDA's successor for libraries, from CMake 3.17.
find_package(CUDAToolkit REQUIRED)
add_executable(probe src/runtime.cpp)
target_link_libraries(probe CUDA::cudart)

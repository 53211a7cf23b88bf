# CUPTI again, through FindCUDAToolkit, which defines no CUDA::cupti when it is outside the toolkit.
find_package(CUDAToolkit REQUIRED)
add_executable(probe src/cupti.cpp)
target_link_libraries(probe CUDA::cupti)

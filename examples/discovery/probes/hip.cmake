# The package that ROCm ships.
find_package(hip REQUIRED)
add_executable(probe src/kernel.hip.cpp)
target_link_libraries(probe hip::device)

# ROCm's package again, for plain C++. HIP 5.2 ignores HIP_PLATFORM=nvidia here, and links AMD's
# runtime: a pass that is wrong.
find_package(hip REQUIRED)
add_executable(probe src/hip-host.cpp)
target_link_libraries(probe hip::host)

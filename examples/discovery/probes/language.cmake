# CUDA as a language of CMake's own, from 3.8.
enable_language(CUDA)
add_executable(probe src/kernel.cu)

#!/bin/sh
# Usage: dependency.sh OPTION...
# Builds the CMake project in the current folder, and installs it into KERNELYARD_PREFIX.
set -e
source=$PWD
build=$(dirname "$0")/dependency-build
rm -rf "$build"
mkdir "$build"
cd "$build"
# Position-independent code lets a shared library link a static dependency.
cmake -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON "$@" \
  "-DCMAKE_INSTALL_PREFIX=$KERNELYARD_PREFIX" "$source"
cmake --build .
cmake -P cmake_install.cmake

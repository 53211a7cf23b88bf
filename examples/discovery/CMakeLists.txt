# Each file in probes/ finds a toolkit in its own way, and builds one program with it.
cmake_minimum_required(VERSION 3.5)
project(discovery C CXX)

set(PROBE findcuda CACHE STRING "The name of a file in probes/")
include(probes/${PROBE}.cmake)

// The CUDA and HIP back end. The two runtimes differ only in a prefix.
#ifdef PROBE_HIP
#include <hip/hip_runtime.h>
#define RUNTIME(name) hip##name
#else
#include <cuda_runtime.h>
#define RUNTIME(name) cuda##name
#endif

#include <cstdio>
#include <stdexcept>

#include "probe.hpp"

__global__ void spinner(float* out, unsigned long long rounds) {
  float value = *out;
  for (unsigned long long round = 0; round < rounds; ++round) value = value * 0.5f + 1;
  *out = value;
}

__global__ void store(float* out, long long index) { out[index] = 1; }

// It keeps over 64 values in registers, which is too many for a block of 1,024 threads.
__global__ void greedy(float* out, int rounds) {
  constexpr int kValues = 96;
  __shared__ float shared[1024];
  float values[kValues];
#pragma unroll
  for (int i = 0; i < kValues; ++i) values[i] = out[i];
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = values[i] * values[(i + 1) % kValues] + 1;
  }
  shared[threadIdx.x] = values[0];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kValues; ++i) out[i] = values[i] + shared[i];
}

namespace {

void require(RUNTIME(Error_t) status) {
  if (status != RUNTIME(Success)) throw std::runtime_error(std::string("GPU error: ") + RUNTIME(GetErrorString)(status));
}

void finish() {
  require(RUNTIME(GetLastError)());
  require(RUNTIME(DeviceSynchronize)());
}

constexpr int kFloats = 100;

float* buffer() {
  static float* memory = nullptr;
  if (!memory) require(RUNTIME(Malloc)(&memory, kFloats * sizeof(float)));
  return memory;
}

void describe() {
  int count = 0;
  require(RUNTIME(GetDeviceCount)(&count));
  std::printf("GPUs in sight: %d\n", count);
#ifndef PROBE_HIP
  cudaDeviceProp properties;
  require(cudaGetDeviceProperties(&properties, 0));
  std::printf("UUID: ");
  for (unsigned char byte : properties.uuid.bytes) std::printf("%02x", byte);
  std::printf("\n");
  int kilohertz = 0, bits = 0;
  require(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, 0));
  require(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, 0));
  std::printf("peak bandwidth: %.0f\n", 2e3 * kilohertz * bits / 8);
#endif
  RUNTIME(FuncAttributes) kernel;
  require(RUNTIME(FuncGetAttributes)(&kernel, reinterpret_cast<const void*>(greedy)));
  std::printf("greedy: %d registers, %zu bytes of stack, %zu bytes shared\n", kernel.numRegs, kernel.localSizeBytes,
              kernel.sharedSizeBytes);
}

}  // namespace

double spin(unsigned long long rounds) {
  float* out = buffer();
  RUNTIME(Event_t) start, stop;
  require(RUNTIME(EventCreate)(&start));
  require(RUNTIME(EventCreate)(&stop));
  require(RUNTIME(EventRecord)(start));
  spinner<<<1, 1>>>(out, rounds);
  require(RUNTIME(GetLastError)());
  require(RUNTIME(EventRecord)(stop));
  finish();
  float milliseconds = 0;
  require(RUNTIME(EventElapsedTime)(&milliseconds, start, stop));
  return milliseconds / 1e3;
}

void try_on_gpu(const std::string& what) {
  float* out = buffer();
  if (what == "describe") {
    describe();
  } else if (what == "illegal-address") {
    store<<<1, 1>>>(out, 1ll << 40);
  } else if (what == "overrun") {
    store<<<1, 1>>>(out, kFloats);
  } else if (what == "out-of-memory") {
    require(RUNTIME(Malloc)(&out, std::size_t{1} << 46));
  } else if (what == "too-many-resources") {
    greedy<<<1, 1024>>>(out, 2);
  } else {
    throw std::invalid_argument("there is no trial called " + what);
  }
  finish();
}

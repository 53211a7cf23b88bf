#include "scale.hpp"

__global__ void scale_kernel(float* values, int count, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

const char* scale(float* values, int count, float factor) {
  const size_t bytes = count * sizeof(float);
  float* on_gpu = nullptr;
  cudaError_t error = cudaMalloc(&on_gpu, bytes);
  if (!error) error = cudaMemcpy(on_gpu, values, bytes, cudaMemcpyHostToDevice);
  if (!error) {
    scale_kernel<<<count / 256 + 1, 256>>>(on_gpu, count, factor);
    error = cudaGetLastError();
  }
  if (!error) error = cudaMemcpy(values, on_gpu, bytes, cudaMemcpyDeviceToHost);
  cudaFree(on_gpu);
  return error ? cudaGetErrorString(error) : nullptr;
}

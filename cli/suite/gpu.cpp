// The CUDA and HIP back end, on the first visible GPU. The two runtimes differ only in a prefix.
#ifdef SUITE_HIP
#include <hip/hip_runtime.h>
#define RUNTIME(name) hip##name
#else
#include <cuda_runtime.h>
#define RUNTIME(name) cuda##name
#endif

#include <stdexcept>
#include <string>
#include <type_traits>

#include "device.hpp"

namespace suite {
namespace kernels {

__global__ void __launch_bounds__(kGroup)
    triad(float4* __restrict__ out, const float4* __restrict__ a, const float4* __restrict__ b, float scale) {
  const std::size_t i = static_cast<std::size_t>(blockIdx.x) * kGroup + threadIdx.x;
  const float4 p = a[i], q = b[i];
  out[i] = make_float4(p.x + scale * q.x, p.y + scale * q.y, p.z + scale * q.z, p.w + scale * q.w);
}

__global__ void __launch_bounds__(kGroup)
    product(float* __restrict__ out, const float* __restrict__ a, const float* __restrict__ b, unsigned n) {
  __shared__ float a_tile[kTile][kTile];
  __shared__ float b_tile[kTile][kTile];
  const unsigned x = threadIdx.x, y = threadIdx.y;
  const unsigned column = blockIdx.x * kTile + x, row = blockIdx.y * kTile + y;

  float sum = 0;
  for (unsigned tile = 0; tile < n / kTile; ++tile) {
    a_tile[y][x] = a[row * n + tile * kTile + x];
    b_tile[y][x] = b[(tile * kTile + y) * n + column];
    __syncthreads();
    for (unsigned k = 0; k < kTile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

__global__ void tick(float* counter) { *counter += 1; }

}  // namespace kernels

namespace {

void require(RUNTIME(Error_t) status, const char* step) {
  if (status == RUNTIME(Success)) return;
  throw std::runtime_error(std::string(step) + " failed: " + RUNTIME(GetErrorString)(status) + " (error " +
                           std::to_string(static_cast<int>(status)) + ")");
}

using Event = std::unique_ptr<std::remove_pointer_t<RUNTIME(Event_t)>, RUNTIME(Error_t) (*)(RUNTIME(Event_t))>;

Event new_event() {
  RUNTIME(Event_t) event = nullptr;
  require(RUNTIME(EventCreate)(&event), "creating a timer");
  return Event(event, RUNTIME(EventDestroy));
}

template <class Element>
Element* as(const Buffer& buffer) {
  return static_cast<Element*>(buffer.get());
}

// All work goes to the default stream, which keeps copies, timers and kernels in order.
class Gpu final : public Device {
 public:
  bool is_gpu() const override { return true; }

  Buffer allocate(std::size_t count) override {
    void* memory = nullptr;
    require(RUNTIME(Malloc)(&memory, count * sizeof(float)), "allocating device memory");
    return Buffer(memory, [](void* owned) { static_cast<void>(RUNTIME(Free)(owned)); });
  }

  void write(Buffer& to, std::size_t offset, const float* from, std::size_t count) override {
    require(RUNTIME(Memcpy)(as<float>(to) + offset, from, count * sizeof(float), RUNTIME(MemcpyHostToDevice)),
            "writing to the device");
  }

  void read(const Buffer& from, std::size_t offset, float* to, std::size_t count) override {
    require(RUNTIME(Memcpy)(to, as<float>(from) + offset, count * sizeof(float), RUNTIME(MemcpyDeviceToHost)),
            "reading from the device");
  }

  double triad(Buffer& out, const Buffer& a, const Buffer& b, float scale, std::size_t count) override {
    const dim3 grid(static_cast<unsigned>(count / kLanes / kGroup)), group(kGroup);
    start_timer();
    kernels::triad<<<grid, group>>>(as<float4>(out), as<float4>(a), as<float4>(b), scale);
    require(RUNTIME(GetLastError)(), "launching the kernel");
    return stop_timer();
  }

  double product(Buffer& out, const Buffer& a, const Buffer& b, unsigned n) override {
    const dim3 grid(n / kTile, n / kTile), group(kTile, kTile);
    start_timer();
    kernels::product<<<grid, group>>>(as<float>(out), as<float>(a), as<float>(b), n);
    require(RUNTIME(GetLastError)(), "launching the kernel");
    return stop_timer();
  }

  void tick(Buffer& counter) override {
    kernels::tick<<<1, 1>>>(as<float>(counter));
    require(RUNTIME(GetLastError)(), "launching the kernel");
    require(RUNTIME(StreamSynchronize)(nullptr), "running the kernel");
  }

 private:
  void start_timer() { require(RUNTIME(EventRecord)(start_.get()), "starting the timer"); }

  double stop_timer() {
    require(RUNTIME(EventRecord)(stop_.get()), "stopping the timer");
    require(RUNTIME(EventSynchronize)(stop_.get()), "running the kernel");
    float milliseconds = 0;
    require(RUNTIME(EventElapsedTime)(&milliseconds, start_.get(), stop_.get()), "reading the timer");
    return milliseconds / 1e3;
  }

  Event start_ = new_event();
  Event stop_ = new_event();
};

}  // namespace

std::unique_ptr<Device> open_device() {
  // So that a missing GPU or driver is reported as such, and not as the failure of some later step.
  require(RUNTIME(SetDevice)(0), "opening the GPU");
  return std::make_unique<Gpu>();
}

}  // namespace suite

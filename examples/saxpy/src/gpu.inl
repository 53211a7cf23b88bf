// The CUDA and HIP back ends, which differ only in the prefix that GPU() adds.
#include "length.hpp"
#include "saxpy.hpp"

namespace saxpy {
namespace {

constexpr unsigned kBlock = 256;

void check(GPU(Error_t) status) {
  if (status != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(status));
}

__global__ void kernel(std::size_t length, float a, const float* x, float* y) {
  const std::size_t i = std::size_t{blockIdx.x} * kBlock + threadIdx.x;
  if (i < length) y[i] += a * x[i];
}

}  // namespace

struct Vectors::Device {
  std::size_t length = 0;
  float* x = nullptr;
  float* y = nullptr;
  GPU(Event_t) start = nullptr;
  GPU(Event_t) stop = nullptr;

  std::size_t bytes() const { return length * sizeof(float); }

  ~Device() {
    if (start) (void)GPU(EventDestroy)(start);
    if (stop) (void)GPU(EventDestroy)(stop);
    (void)GPU(Free)(x);
    (void)GPU(Free)(y);
  }
};

Vectors::Vectors(const std::vector<float>& x, const std::vector<float>& y) : device_(new Device) {
  Device& d = *device_;
  d.length = common_length(x, y);
  check(GPU(Malloc)(&d.x, d.bytes()));
  check(GPU(Malloc)(&d.y, d.bytes()));
  check(GPU(Memcpy)(d.x, x.data(), d.bytes(), GPU(MemcpyHostToDevice)));
  check(GPU(Memcpy)(d.y, y.data(), d.bytes(), GPU(MemcpyHostToDevice)));
  check(GPU(EventCreate)(&d.start));
  check(GPU(EventCreate)(&d.stop));
}

Vectors::~Vectors() = default;

double Vectors::apply(float a) {
  Device& d = *device_;
  check(GPU(EventRecord)(d.start));
  kernel<<<(d.length + kBlock - 1) / kBlock, kBlock>>>(d.length, a, d.x, d.y);
  check(GPU(GetLastError)());
  check(GPU(EventRecord)(d.stop));
  check(GPU(EventSynchronize)(d.stop));
  float milliseconds = 0;
  check(GPU(EventElapsedTime)(&milliseconds, d.start, d.stop));
  return milliseconds / 1e3;
}

std::vector<float> Vectors::y() const {
  std::vector<float> y(device_->length);
  check(GPU(Memcpy)(y.data(), device_->y, device_->bytes(), GPU(MemcpyDeviceToHost)));
  return y;
}

}  // namespace saxpy

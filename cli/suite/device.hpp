// What a back end provides: memory and three kernels. Every failure is thrown as a std::exception.
#pragma once

#include <cstddef>
#include <memory>

namespace suite {

// Kernels check no bounds: every size is a whole number of groups, as main.cpp asserts.
constexpr unsigned kTile = 16;
constexpr unsigned kGroup = kTile * kTile;
// One thread of the triad moves a float4, since single floats do not saturate the fastest memory.
constexpr unsigned kLanes = 4;

// Floats in device memory, behind the back end's own handle.
using Buffer = std::unique_ptr<void, void (*)(void*)>;

// Offsets and counts are in floats. Every call returns only when the host may reuse its arguments.
class Device {
 public:
  virtual ~Device() = default;

  virtual bool is_gpu() const = 0;

  virtual Buffer allocate(std::size_t count) = 0;
  virtual void write(Buffer& to, std::size_t offset, const float* from, std::size_t count) = 0;
  virtual void read(const Buffer& from, std::size_t offset, float* to, std::size_t count) = 0;

  // out = a + scale * b. Returns the seconds that it took by the device's clock.
  virtual double triad(Buffer& out, const Buffer& a, const Buffer& b, float scale, std::size_t count) = 0;

  // out = a * b, for row-major matrices of order n. Returns the seconds that it took by the device's clock.
  virtual double product(Buffer& out, const Buffer& a, const Buffer& b, unsigned n) = 0;

  // Adds one to the counter in a single thread, and waits until that is done.
  virtual void tick(Buffer& counter) = 0;
};

// Defined by the one back end that is linked in.
std::unique_ptr<Device> open_device();

}  // namespace suite

// y = a * x + y, on whichever device the library was built for.
#pragma once

#include <memory>
#include <vector>

#include "saxpy_version.hpp"

namespace saxpy {

// Two vectors in device memory. Every failure is thrown as a std::exception.
class Vectors {
 public:
  // x and y must have the same length, and not be empty.
  Vectors(const std::vector<float>& x, const std::vector<float>& y);
  ~Vectors();

  // Adds a * x to y, and returns the kernel's time in seconds by the device's clock.
  double apply(float a);

  std::vector<float> y() const;

 private:
  struct Device;
  std::unique_ptr<Device> device_;
};

}  // namespace saxpy

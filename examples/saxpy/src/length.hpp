#pragma once

#include <stdexcept>
#include <vector>

namespace saxpy {

inline std::size_t common_length(const std::vector<float>& x, const std::vector<float>& y) {
  if (x.empty() || x.size() != y.size()) {
    throw std::invalid_argument("x and y must have the same length, and not be empty");
  }
  return x.size();
}

}  // namespace saxpy

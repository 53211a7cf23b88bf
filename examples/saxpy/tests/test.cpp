// Usage: saxpy-test LENGTH. The values are small whole numbers, so every result is exact.
#include <iostream>
#include <string>

#include "saxpy.hpp"

int main(int argc, char** argv) try {
  const std::size_t length = std::stoul(argc > 1 ? argv[1] : "1000");
  std::vector<float> x(length), y(length);
  for (std::size_t i = 0; i < length; ++i) {
    x[i] = 1 + i % 101;
    y[i] = i % 7;
  }

  saxpy::Vectors vectors(x, y);
  vectors.apply(3);
  vectors.apply(-1);

  const std::vector<float> result = vectors.y();
  for (std::size_t i = 0; i < length; ++i) {
    if (result[i] != 2 * x[i] + y[i]) {
      std::cerr << "y[" << i << "] is " << result[i] << ", not " << 2 * x[i] + y[i] << '\n';
      return 1;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

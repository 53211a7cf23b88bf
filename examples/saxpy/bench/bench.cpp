// Usage: saxpy-bench [FILE]. Writes the kernel's median time and its bandwidth as CSV.
#include <algorithm>
#include <fstream>
#include <iostream>

#include "saxpy.hpp"

int main(int argc, char** argv) try {
  constexpr std::size_t kLength = 1 << 24;
  saxpy::Vectors vectors(std::vector<float>(kLength, 1), std::vector<float>(kLength, 0));
  vectors.apply(1);  // The first launch compiles or loads the kernel.

  std::vector<double> times(21);
  for (double& time : times) time = vectors.apply(1);
  std::sort(times.begin(), times.end());
  const double median = times[times.size() / 2];

  // Each element is two reads and one write.
  const double bytes = 3.0 * sizeof(float) * kLength;
  std::ofstream out(argc > 1 ? argv[1] : "/dev/stdout");
  out << "name,value,unit\n"
      << "time," << median * 1e3 << ",ms\n"
      << "bandwidth," << bytes / median / 1e9 << ",GB/s\n";
  return out.flush() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Usage: probe steady|slowed|hang|WHAT. The first two print timings as CSV.
#include <algorithm>
#include <iostream>

#include "probe.hpp"
#include "slowdown.hpp"

namespace {

constexpr unsigned long long kRounds = 2000000;

void time_kernels(int count, double factor) {
  spin(kRounds);
  for (int kernel = 1; kernel <= count; ++kernel) {
    const auto rounds = static_cast<unsigned long long>(kRounds * kernel * factor);
    std::cout << "kernel " << kernel << ',' << std::min({spin(rounds), spin(rounds), spin(rounds)}) << ",s\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string what = argc > 1 ? argv[1] : "";
  if (what == "steady") {
    time_kernels(4, 1);
  } else if (what == "slowed") {
    time_kernels(1, kSlowdown);
  } else if (what == "hang") {
    spin(~0ull);
  } else {
    try_on_gpu(what);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

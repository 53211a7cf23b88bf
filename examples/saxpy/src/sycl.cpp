// The SYCL back end, on the device that the runtime prefers.
#include <sycl/sycl.hpp>

#include "length.hpp"
#include "saxpy.hpp"

namespace saxpy {
namespace {

struct Free {
  sycl::context context;
  void operator()(float* values) const { sycl::free(values, context); }
};

using Owned = std::unique_ptr<float, Free>;

// Without a handler, a failure on the device ends the program.
void rethrow(sycl::exception_list errors) {
  for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
}

Owned upload(sycl::queue& queue, const std::vector<float>& values) {
  Owned copy(sycl::malloc_device<float>(values.size(), queue), Free{queue.get_context()});
  if (!copy) throw std::runtime_error("cannot allocate memory on the device");
  queue.copy(values.data(), copy.get(), values.size()).wait_and_throw();
  return copy;
}

}  // namespace

struct Vectors::Device {
  std::size_t length;
  sycl::queue queue;
  Owned x, y;
};

Vectors::Vectors(const std::vector<float>& x, const std::vector<float>& y) {
  const std::size_t length = common_length(x, y);
  sycl::queue queue(rethrow, sycl::property::queue::enable_profiling{});
  device_.reset(new Device{length, queue, upload(queue, x), upload(queue, y)});
}

Vectors::~Vectors() = default;

double Vectors::apply(float a) {
  Device& d = *device_;
  const float* x = d.x.get();
  float* y = d.y.get();
  sycl::event event = d.queue.parallel_for(sycl::range<1>(d.length), [=](sycl::id<1> i) { y[i] += a * x[i]; });
  event.wait_and_throw();
  const auto start = event.get_profiling_info<sycl::info::event_profiling::command_start>();
  const auto end = event.get_profiling_info<sycl::info::event_profiling::command_end>();
  return (end - start) / 1e9;
}

std::vector<float> Vectors::y() const {
  std::vector<float> y(device_->length);
  device_->queue.copy(device_->y.get(), y.data(), y.size()).wait_and_throw();
  return y;
}

}  // namespace saxpy

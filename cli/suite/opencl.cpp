// The OpenCL back end, on the first GPU of any platform, or else the first CPU.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "device.hpp"

namespace suite {
namespace {

// The build quotes kernels.cl, so that the program needs no file beside it.
constexpr char kKernelSource[] =
#include "kernels.cl.inc"
    ;

void require(cl_int status, const char* step) {
  if (status == CL_SUCCESS) return;
  throw std::runtime_error(std::string(step) + " failed: OpenCL error " + std::to_string(status));
}

template <auto release>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    release(handle);
  }
};

template <class Handle, auto release>
using Unique = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<release>>;

using Context = Unique<cl_context, clReleaseContext>;
using Event = Unique<cl_event, clReleaseEvent>;
using Kernel = Unique<cl_kernel, clReleaseKernel>;
using Program = Unique<cl_program, clReleaseProgram>;
using Queue = Unique<cl_command_queue, clReleaseCommandQueue>;

cl_mem memory(const Buffer& buffer) { return static_cast<cl_mem>(buffer.get()); }

cl_device_id choose_device() {
  cl_uint count = 0;
  require(clGetPlatformIDs(0, nullptr, &count), "finding an OpenCL platform");
  std::vector<cl_platform_id> platforms(count);
  require(clGetPlatformIDs(count, platforms.data(), nullptr), "finding an OpenCL platform");

  for (const cl_device_type type : {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_CPU}) {
    for (const cl_platform_id platform : platforms) {
      cl_device_id device = nullptr;
      const cl_int status = clGetDeviceIDs(platform, type, 1, &device, nullptr);
      if (status == CL_DEVICE_NOT_FOUND) continue;
      require(status, "finding a device");
      return device;
    }
  }
  throw std::runtime_error("no OpenCL platform has a GPU or a CPU");
}

template <class Value>
Value property(cl_device_id device, cl_device_info name) {
  Value value{};
  require(clGetDeviceInfo(device, name, sizeof value, &value, nullptr), "asking about the device");
  return value;
}

// Halving keeps every size a whole number of groups.
std::size_t largest_tile(cl_device_id device) {
  std::vector<std::size_t> sides(property<cl_uint>(device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  require(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sides.size() * sizeof sides[0], sides.data(), nullptr),
          "asking about the device");
  // The triad lays a tile's threads out along the first side.
  const std::size_t threads = std::min(property<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), sides.at(0));
  std::size_t tile = kTile;
  while (tile > 1 && (tile * tile > threads || tile > sides.at(1))) tile /= 2;
  return tile;
}

std::string build_log(cl_program program, cl_device_id device) {
  std::size_t size = 0;
  require(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size), "reading the build log");
  std::string log(size, '\0');
  require(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr),
          "reading the build log");
  return log.c_str();  // The size counts the terminator.
}

Program build_program(cl_context context, cl_device_id device, std::size_t tile) {
  const char* source = kKernelSource;
  cl_int status = CL_SUCCESS;
  Program program(clCreateProgramWithSource(context, 1, &source, nullptr, &status));
  require(status, "loading the kernels");

  const std::string options = "-DTILE=" + std::to_string(tile);
  status = clBuildProgram(program.get(), 1, &device, options.c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    throw std::runtime_error("compiling the kernels failed:\n" + build_log(program.get(), device));
  }
  require(status, "compiling the kernels");
  return program;
}

Kernel find_kernel(const Program& program, const char* name) {
  cl_int status = CL_SUCCESS;
  Kernel kernel(clCreateKernel(program.get(), name, &status));
  require(status, "finding a kernel");
  return kernel;
}

double seconds_taken(const Event& event) {
  const auto nanoseconds = [&](cl_profiling_info stage) {
    cl_ulong value = 0;
    require(clGetEventProfilingInfo(event.get(), stage, sizeof value, &value, nullptr), "reading the timer");
    return static_cast<cl_long>(value);
  };
  return (nanoseconds(CL_PROFILING_COMMAND_END) - nanoseconds(CL_PROFILING_COMMAND_START)) / 1e9;
}

class OpenCl final : public Device {
 public:
  explicit OpenCl(cl_device_id device) : device_(device), tile_(largest_tile(device)) {
    cl_int status = CL_SUCCESS;
    context_.reset(clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status));
    require(status, "opening the device");
    queue_.reset(clCreateCommandQueue(context_.get(), device, CL_QUEUE_PROFILING_ENABLE, &status));
    require(status, "creating a queue");

    const Program program = build_program(context_.get(), device, tile_);
    triad_ = find_kernel(program, "triad");
    product_ = find_kernel(program, "product");
    tick_ = find_kernel(program, "tick");
  }

  bool is_gpu() const override { return property<cl_device_type>(device_, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU; }

  Buffer allocate(std::size_t count) override {
    cl_int status = CL_SUCCESS;
    const cl_mem handle = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, count * sizeof(float), nullptr, &status);
    require(status, "allocating device memory");
    return Buffer(handle, [](void* owned) { clReleaseMemObject(static_cast<cl_mem>(owned)); });
  }

  void write(Buffer& to, std::size_t offset, const float* from, std::size_t count) override {
    require(clEnqueueWriteBuffer(queue_.get(), memory(to), CL_TRUE, offset * sizeof(float), count * sizeof(float),
                                 from, 0, nullptr, nullptr),
            "writing to the device");
  }

  void read(const Buffer& from, std::size_t offset, float* to, std::size_t count) override {
    require(clEnqueueReadBuffer(queue_.get(), memory(from), CL_TRUE, offset * sizeof(float), count * sizeof(float),
                                to, 0, nullptr, nullptr),
            "reading from the device");
  }

  double triad(Buffer& out, const Buffer& a, const Buffer& b, float scale, std::size_t count) override {
    return seconds_taken(
        run(triad_, {count / kLanes, 1}, {tile_ * tile_, 1}, memory(out), memory(a), memory(b), scale));
  }

  double product(Buffer& out, const Buffer& a, const Buffer& b, unsigned n) override {
    return seconds_taken(run(product_, {n, n}, {tile_, tile_}, memory(out), memory(a), memory(b), cl_uint{n}));
  }

  void tick(Buffer& counter) override { run(tick_, {1, 1}, {1, 1}, memory(counter)); }

 private:
  using Shape = std::array<std::size_t, 2>;

  // Returns when the kernel has finished.
  template <class... Arguments>
  Event run(const Kernel& kernel, Shape threads, Shape group, Arguments... arguments) {
    cl_uint index = 0;
    (require(clSetKernelArg(kernel.get(), index++, sizeof arguments, &arguments), "passing an argument"), ...);
    cl_event handle = nullptr;
    require(clEnqueueNDRangeKernel(queue_.get(), kernel.get(), threads.size(), nullptr, threads.data(), group.data(),
                                   0, nullptr, &handle),
            "launching the kernel");
    Event event(handle);
    require(clWaitForEvents(1, &handle), "running the kernel");
    return event;
  }

  cl_device_id device_;
  std::size_t tile_;
  Context context_;
  Queue queue_;
  Kernel triad_, product_, tick_;
};

}  // namespace

std::unique_ptr<Device> open_device() { return std::make_unique<OpenCl>(choose_device()); }

}  // namespace suite

// The OpenCL back end, on the first device of the first platform.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>
#include <type_traits>

#include "length.hpp"
#include "saxpy.hpp"

namespace saxpy {
namespace {

const char* kSource = R"(
  kernel void saxpy(float a, global const float* x, global float* y) {
    const size_t i = get_global_id(0);
    y[i] += a * x[i];
  }
)";

void check(cl_int status, const char* action) {
  if (status != CL_SUCCESS) {
    throw std::runtime_error(std::string("cannot ") + action + ": OpenCL error " + std::to_string(status));
  }
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

// Calls one of the clCreate functions, which all end in a pointer to their status.
template <class Handle, class Create, class... Arguments>
Owned<Handle> make(const char* action, cl_int (*release)(Handle), Create create, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  Owned<Handle> handle(create(arguments..., &status), release);
  check(status, action);
  return handle;
}

cl_device_id first_device() {
  cl_platform_id platform = nullptr;
  check(clGetPlatformIDs(1, &platform, nullptr), "find a platform");
  cl_device_id device = nullptr;
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr), "find a device");
  return device;
}

Owned<cl_kernel> compile(cl_context context) {
  auto program = make("load the kernel", clReleaseProgram, clCreateProgramWithSource, context, 1, &kSource, nullptr);
  check(clBuildProgram(program.get(), 0, nullptr, "", nullptr, nullptr), "compile the kernel");
  return make("find the kernel", clReleaseKernel, clCreateKernel, program.get(), "saxpy");
}

Owned<cl_mem> upload(cl_context context, const std::vector<float>& values) {
  return make("copy to the device", clReleaseMemObject, clCreateBuffer, context, CL_MEM_COPY_HOST_PTR,
              values.size() * sizeof(float), const_cast<float*>(values.data()));
}

cl_ulong nanoseconds(cl_event event, cl_profiling_info moment) {
  cl_ulong time = 0;
  check(clGetEventProfilingInfo(event, moment, sizeof time, &time, nullptr), "read the clock");
  return time;
}

}  // namespace

struct Vectors::Device {
  std::size_t length;
  Owned<cl_context> context;
  Owned<cl_command_queue> queue;
  Owned<cl_kernel> kernel;
  Owned<cl_mem> x, y;
};

Vectors::Vectors(const std::vector<float>& x, const std::vector<float>& y) {
  const std::size_t length = common_length(x, y);
  const cl_device_id id = first_device();
  auto owned = make("open the device", clReleaseContext, clCreateContext, nullptr, 1, &id, nullptr, nullptr);
  const cl_context context = owned.get();
  device_.reset(new Device{
      length,
      std::move(owned),
      make("make a queue", clReleaseCommandQueue, clCreateCommandQueue, context, id, CL_QUEUE_PROFILING_ENABLE),
      compile(context),
      upload(context, x),
      upload(context, y),
  });
}

Vectors::~Vectors() = default;

double Vectors::apply(float a) {
  Device& d = *device_;
  const cl_mem x = d.x.get(), y = d.y.get();
  check(clSetKernelArg(d.kernel.get(), 0, sizeof a, &a), "pass a");
  check(clSetKernelArg(d.kernel.get(), 1, sizeof x, &x), "pass x");
  check(clSetKernelArg(d.kernel.get(), 2, sizeof y, &y), "pass y");
  cl_event event = nullptr;
  check(clEnqueueNDRangeKernel(d.queue.get(), d.kernel.get(), 1, nullptr, &d.length, nullptr, 0, nullptr, &event),
        "start the kernel");
  const Owned<cl_event> owned(event, clReleaseEvent);
  check(clWaitForEvents(1, &event), "run the kernel");
  return (nanoseconds(event, CL_PROFILING_COMMAND_END) - nanoseconds(event, CL_PROFILING_COMMAND_START)) / 1e9;
}

std::vector<float> Vectors::y() const {
  const Device& d = *device_;
  std::vector<float> y(d.length);
  check(clEnqueueReadBuffer(d.queue.get(), d.y.get(), CL_TRUE, 0, d.length * sizeof(float), y.data(), 0, nullptr,
                            nullptr),
        "copy from the device");
  return y;
}

}  // namespace saxpy

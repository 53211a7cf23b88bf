// The OpenCL back end, for a machine without a GPU. The process ends soon, so it releases nothing.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <stdexcept>

#include "probe.hpp"

namespace {

const char* kSource = R"(
kernel void spinner(global float* out, ulong rounds) {
  float value = *out;
  for (ulong round = 0; round < rounds; ++round) value = value * 0.5f + 1;
  *out = value;
})";

void require(cl_int status) {
  if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
}

struct Spinner {
  cl_command_queue queue;
  cl_kernel kernel;

  Spinner() {
    cl_platform_id platform;
    cl_device_id device;
    require(clGetPlatformIDs(1, &platform, nullptr));
    require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    // A call that fails returns null, which the next checked call refuses.
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    cl_program program = clCreateProgramWithSource(context, 1, &kSource, nullptr, nullptr);
    require(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, nullptr);
    kernel = clCreateKernel(program, "spinner", nullptr);
    float start = 0;
    cl_mem out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof start, &start, nullptr);
    require(clSetKernelArg(kernel, 0, sizeof out, &out));
  }
};

cl_ulong nanoseconds(cl_event event, cl_profiling_info moment) {
  cl_ulong time = 0;
  require(clGetEventProfilingInfo(event, moment, sizeof time, &time, nullptr));
  return time;
}

}  // namespace

double spin(unsigned long long rounds) {
  static const Spinner spinner;
  const std::size_t one = 1;
  cl_event event;
  require(clSetKernelArg(spinner.kernel, 1, sizeof rounds, &rounds));
  require(clEnqueueNDRangeKernel(spinner.queue, spinner.kernel, 1, nullptr, &one, &one, 0, nullptr, &event));
  require(clWaitForEvents(1, &event));
  return (nanoseconds(event, CL_PROFILING_COMMAND_END) - nanoseconds(event, CL_PROFILING_COMMAND_START)) / 1e9;
}

void try_on_gpu(const std::string& what) { throw std::invalid_argument(what + " takes a GPU"); }

/* A simulated libcuda, with the calls of the health probe alone. Its one kernel stores its second
 * argument at its first. That fails while a file called UUID-launch is in SIMULATED_FAULTS. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_PTX = 218, LAUNCH_FAILED = 719 };

int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = context, 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuModuleLoadData(const char **module, const char *ptx) { return *module = ptx, 0; }
int cuModuleGetFunction(char **function, char *module, char *name) { return (*function = strstr(module, name)) ? 0 : INVALID_PTX; }
int cuMemAlloc_v2(void **memory, size_t size) { return !(*memory = calloc(1, size)); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return !memcpy(to, from, size); }
int cuGetErrorName(int code, const char **name) { return *name = "CUDA_ERROR_LAUNCH_FAILED", code != LAUNCH_FAILED; }

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, void **arguments, void **extra) {
  return **(unsigned **)arguments[0] = *(unsigned *)arguments[1], 0;
}

int cuCtxSynchronize(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s-launch", getenv("SIMULATED_FAULTS"), getenv("CUDA_VISIBLE_DEVICES"));
  return access(path, F_OK) == 0 ? LAUNCH_FAILED : 0;
}

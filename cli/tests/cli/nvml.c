/* A simulated NVML with two H100s, for the tests alone. */
#include <stdio.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
  snprintf(text, size, "580.65.06");
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 2;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) {
  *device = index + 1;
  return 0;
}

int nvmlDeviceGetUUID(size_t device, char *text, unsigned size) {
  snprintf(text, size, "GPU-simulated-%zu", device);
  return 0;
}

int nvmlDeviceGetName(size_t device, char *text, unsigned size) {
  snprintf(text, size, "NVIDIA H100 80GB HBM3");
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) {
  *major = 9;
  *minor = 0;
  return 0;
}

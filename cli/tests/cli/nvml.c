/* A simulated NVML, for the tests alone. SIMULATED_GPUS lists the UUIDs of its H100s, with spaces
 * between; one that ends in "-mig" is split in two. A GPU has memory errors while a file of its name
 * is in the folder SIMULATED_FAULTS, and the driver hangs while one called "hang" is. It does not
 * start while one called "mismatch" is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_FOUND = 6, VERSION_MISMATCH = 18, INSTANCE = 100 };
static char uuids[8][80];
static unsigned count;

__attribute__((constructor)) static void read_list(void) {
  for (char *word = strtok(strdup(getenv("SIMULATED_GPUS")), " "); word; word = strtok(0, " "))
    strcpy(uuids[count++], word);
}

static int has_fault(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("SIMULATED_FAULTS"), name);
  return access(path, F_OK) == 0;
}

int nvmlInit_v2(void) { return has_fault("mismatch") ? VERSION_MISMATCH : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !snprintf(text, size, "580.65.06"); }
int nvmlDeviceGetCount_v2(unsigned *number) { return *number = count, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) { return *device = index + 1, 0; }
int nvmlDeviceGetMinorNumber(size_t device, unsigned *minor) { return *minor = device - 1, 0; }
int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) { return *major = 9, *minor = 0; }
int nvmlDeviceGetMaxMigDeviceCount(size_t device, unsigned *most) { return *most = 7, 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, size_t *device) {
  for (*device = 1; *device <= count; ++*device)
    if (!strcmp(uuid, uuids[*device - 1])) return 0;
  return NOT_FOUND;
}

int nvmlDeviceGetUUID(size_t device, char *text, unsigned size) {
  if (device < INSTANCE) return !snprintf(text, size, "%s", uuids[device - 1]);
  return !snprintf(text, size, "MIG-%zu-of-%s", device % INSTANCE, uuids[device / INSTANCE - 1]);
}

int nvmlDeviceGetName(size_t device, char *text, unsigned size) {
  return !snprintf(text, size, "NVIDIA H100 80GB HBM3%s", device < INSTANCE ? "" : " MIG 3g.40gb");
}

int nvmlDeviceGetMigMode(size_t device, unsigned *current, unsigned *pending) {
  return *current = *pending = strstr(uuids[device - 1], "-mig") != 0, 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(size_t device, unsigned index, size_t *instance) {
  *instance = device * INSTANCE + index;
  return index == 1 || index == 4 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetTotalEccErrors(size_t device, int kind, int counter, unsigned long long *errors) {
  while (has_fault("hang")) sleep(1);
  return *errors = 3 * has_fault(uuids[device - 1]), 0;
}

/* Its clocks are held down for heat while a file called "hot" is among the faults. */
int nvmlDeviceGetCurrentClocksThrottleReasons(size_t device, unsigned long long *reasons) {
  return *reasons = has_fault("hot") ? 0x20 : 0, 0;
}

int nvmlDeviceGetClockInfo(size_t device, int kind, unsigned *mhz) {
  return *mhz = kind == 2 ? 2619 : has_fault("hot") ? 1200 : 1980, 0;
}

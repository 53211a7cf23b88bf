/* A simulated NVML, for the tests alone. SIMULATED_GPUS lists the UUIDs of its H100s, with spaces
 * between. One that ends in "-mig" is split in two, and one that ends in "-sm70" has that architecture.
 * SIMULATED_DRIVER is the driver's version and its newest CUDA, as in "550.54.15 12040".
 *
 * Files in the folder SIMULATED_FAULTS make things go wrong:
 *   UUID        that GPU has memory errors
 *   UUID-remap  it has failed to remap a row
 *   UUID-gone   it has fallen off the bus
 *   hang        the driver hangs
 *   mismatch    the driver does not work
 * Each start of NVML adds a line to the file SIMULATED_STARTS, if that is set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_FOUND = 6, GPU_LOST = 15, VERSION_MISMATCH = 18, REMAP_FAILED = 145, INSTANCE = 100 };
static char uuids[8][80];
static unsigned count;
static char driver[32] = "580.65.06";
static int cuda = 13000;

__attribute__((constructor)) static void read_list(void) {
  if (!getenv("SIMULATED_GPUS")) return;
  for (char *word = strtok(strdup(getenv("SIMULATED_GPUS")), " "); word; word = strtok(0, " "))
    strcpy(uuids[count++], word);
  if (getenv("SIMULATED_DRIVER")) sscanf(getenv("SIMULATED_DRIVER"), "%31s %d", driver, &cuda);
}

static int has_fault(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("SIMULATED_FAULTS"), name);
  return access(path, F_OK) == 0;
}

static int has_own_fault(size_t device, const char *kind) {
  char name[128];
  snprintf(name, sizeof name, "%s-%s", uuids[device - 1], kind);
  return has_fault(name);
}

int nvmlInit_v2(void) {
  FILE *starts = getenv("SIMULATED_STARTS") ? fopen(getenv("SIMULATED_STARTS"), "a") : 0;
  if (starts) fputs("start\n", starts), fclose(starts);
  return has_fault("mismatch") ? VERSION_MISMATCH : 0;
}

int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !snprintf(text, size, "%s", driver); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return *version = cuda, 0; }
int nvmlDeviceGetCount_v2(unsigned *number) { return *number = count, has_fault("mismatch") ? VERSION_MISMATCH : 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) {
  return *device = index + 1, has_own_fault(*device, "gone") ? GPU_LOST : 0;
}

int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) {
  const char *named = strstr(uuids[device - 1], "-sm");
  int capability = named && atoi(named + 3) ? atoi(named + 3) : 90;
  return *major = capability / 10, *minor = capability % 10, 0;
}

struct field { unsigned id, scope; long long time, latency; int type, status; unsigned long long value; };

int nvmlDeviceGetFieldValues(size_t device, int length, struct field *fields) {
  for (struct field *field = fields; field < fields + length; ++field)
    field->type = 1, field->status = 0, field->value = field->id == REMAP_FAILED && has_own_fault(device, "remap");
  return 0;
}

int nvmlDeviceGetMinorNumber(size_t device, unsigned *minor) { return *minor = device - 1, 0; }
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

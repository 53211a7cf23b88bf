/* A stand-in, not MIOpen: just enough for probes/miopen.cmake to find and to call. */
#pragma once

#include <stddef.h>

#include "version.h"

typedef enum { miopenStatusSuccess = 0 } miopenStatus_t;

static inline miopenStatus_t miopenGetVersion(size_t* major, size_t* minor, size_t* patch) {
  *major = MIOPEN_VERSION_MAJOR;
  *minor = MIOPEN_VERSION_MINOR;
  *patch = MIOPEN_VERSION_PATCH;
  return miopenStatusSuccess;
}

/* A stand-in, not MIOpen. The version is made up. */
#pragma once

#define MIOPEN_VERSION_MAJOR 3
#define MIOPEN_VERSION_MINOR 0
#define MIOPEN_VERSION_PATCH 0

#pragma once

#define SAXPY_VERSION "1.0"

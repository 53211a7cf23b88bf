#pragma once

// Multiplies each value by `factor`. Returns an error message, or null.
const char* scale(float* values, int count, float factor);

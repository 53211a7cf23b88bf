#include <cstdio>

#ifdef USE_MIOPEN
#include <miopen.h>
#endif

int main() {
#ifdef USE_MIOPEN
  size_t major = 0, minor = 0, patch = 0;
  if (miopenGetVersion(&major, &minor, &patch) != miopenStatusSuccess) return 1;
  std::printf("MIOpen %zu.%zu.%zu\n", major, minor, patch);
#else
  std::puts("built without MIOpen");
#endif
}

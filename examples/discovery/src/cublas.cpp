#include <cublas_v2.h>

int main() {
  int major = 0;
  return cublasGetProperty(MAJOR_VERSION, &major) != CUBLAS_STATUS_SUCCESS;
}

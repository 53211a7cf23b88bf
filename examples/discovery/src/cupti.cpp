#include <cupti.h>

int main() {
  uint32_t version = 0;
  return cuptiGetVersion(&version) != CUPTI_SUCCESS;
}

#include <glob.h>

int stand_in_driver(void);

int hipGetDeviceCount(int *count) {
  glob_t nodes;
  *count = stand_in_driver() && glob("/dev/dri/renderD*", 0, 0, &nodes) == 0 ? nodes.gl_pathc : 0;
  return 0;
}

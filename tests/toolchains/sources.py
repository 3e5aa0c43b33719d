"""Tiny sources that show each way in which compilers are not repeatable."""

# No external symbol, and device code in an anonymous namespace.
ANONYMOUS_KERNEL = """\
#ifndef N
#define N 1
#endif
namespace {
__global__ void fill(float *out) { out[0] = N; }
struct Launch { Launch() { fill<<<1, 1>>>(0); } } launch;
}
"""
KERNEL = "__global__ void divide(float *out) { out[0] = out[1] / out[2]; }\n"
HIP_KERNEL = """\
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#define VALUE 0
#endif
__attribute__((global)) void fill(float *out) { out[0] = VALUE; }
"""
HIP = "clang++-19 --offload-arch=gfx90a -nogpulib -nogpuinc"
HIP_PROGRAMS = ("clang++-19", "clang-offload-bundler-19", "ld.lld-19")
FUNCTION = "int answer() { return 42; }\n"
# Process ids in a fresh container repeat, which would hide a name that holds one.
SHIFT_PROCESS_IDS = "for _ in 1 2 3 4 5 6 7; do /bin/true; done\n"
REAL_NVCC = """"$(nvcc --dryrun -c -x cu /dev/null 2>&1 | sed -n 's/^#\\$ _HERE_=//p')/nvcc\""""

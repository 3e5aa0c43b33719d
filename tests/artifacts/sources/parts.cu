// Each macro changes one part of one kernel. It compiles as CUDA and, with a few stand-ins for the headers, as HIP.
#ifdef __HIP__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define SAY(x, text) x[0] = text[THREAD]
#define assert(condition)
struct dim3 {
    unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
#else
#include <cassert>
#include <cstdio>
#define THREAD threadIdx.x
#define SAY(x, text) printf(text, x[0])
#endif

#ifndef DOUBLE
#define DOUBLE 7.7777777123
#endif
#ifndef SHARED
#define SHARED 64
#endif
#ifndef BOUND
#define BOUND 128
#endif
#ifndef IMMEDIATE
#define IMMEDIATE 3
#endif
#ifndef CONSTANT
#define CONSTANT 4
#endif
#ifndef GLOBAL
#define GLOBAL 4
#endif
#ifndef CALLEE
#define CALLEE 3
#endif
#ifndef FIRST
#define FIRST "first %f"
#endif
#ifndef SECOND
#define SECOND "other %f"
#endif
#ifndef STACK
#define STACK 1
#endif

__constant__ float indexed[4] = {1, 2, 3, CONSTANT};
__constant__ float beside[4] = {5, 6, 7, 8};
__device__ int table[4] = {1, 2, 3, GLOBAL};
__device__ __noinline__ float helper(float x) { return x * CALLEE + 1; }

#define ONE                                                                         \
    __global__ void calls(float* x) { x[0] = helper(x[1]) / x[2]; }                 \
    __global__ void says(float* x) { SAY(x, FIRST); }                               \
    __global__ void scales(double* x) { x[0] = x[0] * 1.234567 + DOUBLE; }
#define TWO                                                                         \
    __global__ void repeats(float* x) { SAY(x, SECOND); }                           \
    __global__ void looks_up(float* x) { x[0] = table[THREAD]; }                    \
    namespace {                                                                     \
    __global__ void hidden(float* x) { assert(x[0] > 0); x[1] = 2; }                \
    }                                                                               \
    void* keep = (void*)hidden;
// On one line, since assert compiles its line's number into the code.
#ifdef REORDER
#define BOTH TWO ONE
#else
#define BOTH ONE TWO
#endif
BOTH

__global__ void shares(float* x) {
    __shared__ volatile float tile[SHARED];
    tile[THREAD] = x[0];
    x[1] = tile[3];
}
__global__ void __launch_bounds__(BOUND) bounded(float* x) { x[0] = 1; }
__global__ void multiplies(float* x) { x[0] *= IMMEDIATE; }
__global__ void indexes(float* x) { x[0] = indexed[THREAD]; }
__global__ void indexes_beside(float* x) { x[0] = beside[THREAD]; }
__global__ void stacks(float* x) {
    float kept[STACK];
    for (int i = 0; i < STACK; i++) kept[i] = x[i];
    x[0] = kept[STACK > 1 ? THREAD : 0];
}
#ifdef RECURSE
__device__ __noinline__ int count(int n) { return n < 2 ? n : count(n - 1) * count(n - 2); }
__global__ void recurses(int* x) { x[0] = count(x[1]); }
#endif

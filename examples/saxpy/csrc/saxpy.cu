#include <string.h>

__global__ void saxpy_kernel(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// Sets y to a * x + y, and returns CUDA's error code.
extern "C" int saxpy(int n, float a, const float* x, float* y) {
  const int threads = 256;
  const size_t size = n * sizeof(float);
  float* both;
  if (cudaError_t error = cudaMallocManaged(&both, 2 * size)) return error;
  memcpy(both, x, size);
  memcpy(both + n, y, size);
  saxpy_kernel<<<(n + threads - 1) / threads, threads>>>(n, a, both, both + n);
  cudaError_t error = cudaGetLastError();
  if (!error) error = cudaDeviceSynchronize();
  if (!error) memcpy(y, both + n, size);
  cudaFree(both);
  return error;
}

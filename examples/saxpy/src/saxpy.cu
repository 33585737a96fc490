#include <cuda_runtime.h>

#ifdef _WIN32
#define API extern "C" __declspec(dllexport)
#else
#define API extern "C"
#endif

__global__ void saxpy_kernel(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// y = a * x + y for arrays in host memory. Returns a cudaError_t.
API int saxpy(int n, float a, const float *x, float *y) {
  if (n <= 0) return cudaSuccess;
  size_t bytes = n * sizeof(float);
  float *both;
  cudaError_t error = cudaMalloc(&both, 2 * bytes);
  if (error) return error;
  cudaMemcpy(both, x, bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(both + n, y, bytes, cudaMemcpyHostToDevice);
  saxpy_kernel<<<(n + 255) / 256, 256>>>(n, a, both, both + n);
  cudaMemcpy(y, both + n, bytes, cudaMemcpyDeviceToHost);
  error = cudaGetLastError();
  cudaFree(both);
  return error;
}

#ifdef SAXPY_HALF
#include <cuda_fp16.h>

__global__ void saxpy_half_kernel(int n, float a, const __half *x, __half *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = __float2half(a * __half2float(x[i]) + __half2float(y[i]));
}

// The same for half-precision arrays in device memory.
API int saxpy_half(int n, float a, const __half *x, __half *y) {
  if (n > 0) saxpy_half_kernel<<<(n + 255) / 256, 256>>>(n, a, x, y);
  return cudaGetLastError();
}
#endif

// The CUDA release that built this library, as 12090 for 12.9. It needs no GPU.
API int saxpy_cuda_version() { return CUDART_VERSION; }

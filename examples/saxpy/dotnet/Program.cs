using System.Runtime.InteropServices;

Console.WriteLine($"built with CUDA {saxpy_cuda_version()}");

[DllImport("saxpy")]
static extern int saxpy_cuda_version();

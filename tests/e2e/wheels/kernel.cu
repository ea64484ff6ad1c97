// Adds on the GPU. Without one it returns CUDA's error, negated.
__global__ void add_kernel(int *sum, int a, int b) { *sum = a + b; }

extern "C" int add(int a, int b) {
    int *on_gpu, sum = 0;
    if (cudaError_t error = cudaMalloc(&on_gpu, sizeof sum)) return -error;
    add_kernel<<<1, 1>>>(on_gpu, a, b);
    cudaError_t error = cudaGetLastError();
    if (!error) error = cudaMemcpy(&sum, on_gpu, sizeof sum, cudaMemcpyDeviceToHost);
    cudaFree(on_gpu);
    return error ? -error : sum;
}

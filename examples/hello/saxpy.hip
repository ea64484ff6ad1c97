// Computes y = a * x + y on the GPU, and checks the result.

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

__global__ void saxpy(unsigned count, float a, const float *x, float *y) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        y[i] += a * x[i];
    }
}

static void check(hipError_t status) {
    if (status != hipSuccess) {
        std::fprintf(stderr, "saxpy: %s\n", hipGetErrorString(status));
        std::exit(1);
    }
}

int main() {
    constexpr unsigned count = 1 << 16, block = 256;
    static float x[count], y[count];
    for (unsigned i = 0; i < count; i++) {
        x[i] = i;
        y[i] = 1;
    }

    float *device_x, *device_y;
    check(hipMalloc(&device_x, sizeof x));
    check(hipMalloc(&device_y, sizeof y));
    check(hipMemcpy(device_x, x, sizeof x, hipMemcpyHostToDevice));
    check(hipMemcpy(device_y, y, sizeof y, hipMemcpyHostToDevice));
    saxpy<<<count / block, block>>>(count, 2, device_x, device_y);
    check(hipGetLastError());
    check(hipMemcpy(y, device_y, sizeof y, hipMemcpyDeviceToHost));
    check(hipFree(device_x));
    check(hipFree(device_y));

    for (unsigned i = 0; i < count; i++) {
        if (y[i] != 2 * x[i] + 1) {
            std::fprintf(stderr, "saxpy: element %u is %g\n", i, y[i]);
            return 1;
        }
    }
    std::printf("saxpy: all %u elements are right\n", count);
}

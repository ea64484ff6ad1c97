// Multiplies two half-precision matrices with Composable Kernel, and checks the product.

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include <ck/ck.hpp>
#include <ck/tensor_operation/gpu/device/impl/device_gemm_xdl_cshuffle.hpp>
#include <ck/tensor_operation/gpu/element/element_wise_operation.hpp>

namespace device = ck::tensor_operation::device;
using Half = ck::half_t;
using Rows = ck::tensor_layout::gemm::RowMajor;
using Columns = ck::tensor_layout::gemm::ColumnMajor;
using Unchanged = ck::tensor_operation::element_wise::PassThrough;
using Threads = ck::Sequence<4, 64, 1>;
using Order = ck::Sequence<1, 0, 2>;

// Each block of 256 threads makes a tile of 128 by 128.
using Gemm = device::DeviceGemm_Xdl_CShuffle<
    Rows, Columns, Rows, Half, Half, Half, float, Half, Unchanged, Unchanged, Unchanged,
    device::GemmSpecialization::Default, 1,
    256, 128, 128, 32, 8, 8, 32, 32, 2, 2,  // The block, its tile, and each wave's share
    Threads, Order, Order, 2, 8, 8, true,   // Loading A
    Threads, Order, Order, 2, 8, 8, true,   // Loading B
    1, 1, ck::Sequence<1, 32, 1, 8>, 8>;    // Storing C

constexpr int size = 256, bytes = size * size * sizeof(Half);

void check(bool succeeded, const char *why) {
    if (!succeeded) {
        std::fprintf(stderr, "ck-gemm: %s\n", why);
        std::exit(1);
    }
}
void check(hipError_t status) { check(status == hipSuccess, hipGetErrorString(status)); }

Half *on_gpu(const std::vector<Half> &values) {
    Half *copy;
    check(hipMalloc(&copy, bytes));
    check(hipMemcpy(copy, values.data(), bytes, hipMemcpyHostToDevice));
    return copy;
}

int main() {
    // Small whole numbers, so that every sum is exact.
    std::vector<Half> a(size * size), b(size * size), c(size * size);
    for (int index = 0; index < size * size; index++) {
        a[index] = index % 3;
        b[index] = index % 5 - 2;
    }
    Half *product = on_gpu(c);
    auto work = Gemm::MakeArgument(on_gpu(a), on_gpu(b), product, size, size, size, size, size, size, {}, {}, {});
    check(Gemm::IsSupportedArgument(work), "this GPU has no matrix instructions for it");
    Gemm::MakeInvoker().Run(work);
    check(hipMemcpy(c.data(), product, bytes, hipMemcpyDeviceToHost));

    for (int index = 0; index < size * size; index++) {
        float expected = 0;
        for (int k = 0; k < size; k++) expected += float(a[index / size * size + k]) * float(b[index % size * size + k]);
        check(float(c[index]) == expected, "the product is wrong");
    }
    std::printf("%d elements are right\n", size * size);
}

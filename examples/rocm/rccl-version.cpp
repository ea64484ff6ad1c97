// Prints the version that the RCCL library reports.

#include <rccl/rccl.h>

#include <cstdio>

int main() {
    int version = 0;
    ncclResult_t status = ncclGetVersion(&version);
    if (status != ncclSuccess) {
        std::fprintf(stderr, "ncclGetVersion: %s\n", ncclGetErrorString(status));
        return 1;
    }
    std::printf("ncclGetVersion: %d\n", version);
}

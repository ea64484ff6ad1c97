// Sums an array over ranks with NCCL, and checks every element on every rank.
//
// Usage: allreduce [RANKS]
// Each rank is a process. By default there are two, and they take the GPUs in turn.

#include <cuda_runtime.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "revision.h"

#ifndef SCALE
#define SCALE 1
#endif

constexpr int count = 1 << 20;

void check(bool succeeded, const char *why) {
    if (!succeeded) {
        std::fprintf(stderr, "allreduce: %s\n", why);
        std::exit(1);
    }
}
void check(cudaError_t status) { check(status == cudaSuccess, cudaGetErrorString(status)); }
void check(ncclResult_t status) { check(status == ncclSuccess, ncclGetErrorString(status)); }

// Small whole numbers, whose sum is exact in any order.
__host__ __device__ float element(int rank, int index) { return (rank + 1) * (index % 251); }

__global__ void fill(float *values, int rank) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    values[index] = element(rank, index);
}

// Rank 0 makes the group's id, and passes it to the others through `pipe`.
void take_part(int rank, int ranks, const int pipe[2]) {
    int gpus = 0, version = 0;
    check(cudaGetDeviceCount(&gpus));
    check(cudaSetDevice(rank % gpus));
    if (ranks > gpus) {
        // NCCL lets two ranks share a GPU only if they seem to be on different hosts.
        setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
    ncclUniqueId id;
    if (rank == 0) {
        check(ncclGetUniqueId(&id));
        for (int other = 1; other < ranks; other++) {
            check(write(pipe[1], &id, sizeof id) == sizeof id, "cannot reach the other ranks");
        }
    } else {
        close(pipe[1]);
        check(read(pipe[0], &id, sizeof id) == sizeof id, "rank 0 did not start");
    }
    ncclComm_t group;
    check(ncclCommInitRank(&group, ranks, id, rank));

    float *input, *output;
    check(cudaMalloc(&input, count * sizeof(float)));
    check(cudaMalloc(&output, count * sizeof(float)));
    fill<<<count / 256, 256>>>(input, rank);
    check(cudaGetLastError());
    ncclRedOp_t operation = ncclSum;
#if SCALE != 1
    float scale = SCALE;
    check(ncclRedOpCreatePreMulSum(&operation, &scale, ncclFloat, ncclScalarHostImmediate, group));
#endif
    check(ncclAllReduce(input, output, count, ncclFloat, operation, group, nullptr));

    std::vector<float> sums(count);
    check(cudaMemcpy(sums.data(), output, count * sizeof(float), cudaMemcpyDeviceToHost));
    for (int index = 0; index < count; index++) {
        float expected = 0;
        for (int other = 0; other < ranks; other++) expected += SCALE * element(other, index);
        check(sums[index] == expected, "a sum is wrong");
    }
    check(ncclGetVersion(&version));
    std::printf("rank %d of %d: %d sums are right (NCCL %d, revision %s)\n", rank, ranks, count, version, REVISION);
    check(ncclCommDestroy(group));
}

int main(int argc, char **argv) {
    int ranks = argc > 1 ? std::atoi(argv[1]) : 2, ends[2];
    check(ranks >= 1 && ranks <= 64, "the number of ranks must be from 1 to 64");
    check(pipe(ends) == 0, "cannot make a pipe");
    for (int rank = 0; rank < ranks; rank++) {
        pid_t child = fork();
        check(child >= 0, "cannot start a rank");
        if (child == 0) {
            take_part(rank, ranks, ends);
            return 0;
        }
    }
    close(ends[1]);
    int failures = 0;
    for (int status; wait(&status) > 0;) failures += status != 0;
    return failures > 0;
}

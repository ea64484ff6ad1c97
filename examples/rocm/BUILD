rocm_toolchain(
    name = "rocm-5.7",
    packages = ["librocm-smi-dev"],
    version = "5.7",
)

rocm_toolchain(
    name = "rocm-7.2",
    version = "7.2",
)

fetch(
    name = "rccl-src",
    sha256 = "a2524f602bd7b3b6afeb8ba9aff660216ee807fa836e46442d068b5ed5f51a4d",
    urls = ["mirror://debian/pool/main/r/rccl/rccl_5.4.3.orig.tar.gz"],
)

cmake(
    name = "rccl",
    src = ":rccl-src",
    defines = {
        "BUILD_FILE_REORG_BACKWARD_COMPATIBILITY": "OFF",
        "BUILD_TESTS": "OFF",
        # On Debian, RCCL would install a changelog that holds the time of the build.
        "DEBIAN:BOOL": "OFF",
        "ROCM_PATH": "/usr",
    },
    prefix = "/opt/rocm",
    toolchain = ":rocm-5.7",
)

release(
    name = "rccl-pkg",
    src = ":rccl",
    format = "tar.zst",
    license = "BSD-3-Clause",
    version = "5.4.3-1",
)

cc_binary(
    name = "rccl-version",
    srcs = ["rccl-version.cpp"],
    defines = ["__HIP_PLATFORM_AMD__"],
    linkopts = ["-lrccl"],
    toolchain = ":rocm-5.7",
    deps = [":rccl"],
)

# Runs the program in the sandbox, with the RCCL that was just built. It needs no GPU.
genrule(
    name = "rccl-version-output",
    cmd = "rccl-version > $OUT/version.txt",
    toolchain = ":rocm-5.7",
    deps = [":rccl-version"],
)

rocm_toolchain(
    name = "rocblas-tools",
    packages = [
        "git",
        "libroctx-dev",
    ],
    version = "7.2",
)

fetch(
    name = "rocblas-src",
    sha256 = "bc374b57579fa8458132f73d9a152517af63b9f411a2176b72829f4a1d6021c1",
    urls = ["mirror://debian/pool/main/r/rocblas/rocblas_6.4.4.orig.tar.gz"],
)

patch(
    name = "rocblas-patched",
    src = ":rocblas-src",
    patches = ["rocblas-hip7.patch"],
)

# All of rocBLAS 6.4.4 but Tensile's tuned GEMM kernels, whose generator is not on the mirror that
# this recipe was tried with. GEMM falls back to rocBLAS's own, slower source kernels.
cmake(
    name = "rocblas",
    src = ":rocblas-patched",
    defines = {
        "BUILD_WITH_HIPBLASLT": "OFF",
        "BUILD_WITH_TENSILE": "OFF",
    },
    prefix = "/opt/rocm",
    toolchain = ":rocblas-tools",
)

# The package of the headers also holds 2 GB of static libraries.
rocm_toolchain(
    name = "ck-tools",
    packages = ["libcomposable-kernel-dev"],
    version = "7.2",
)

# One instance of Composable Kernel's matrix multiplication, from its headers. It needs the matrix
# instructions of gfx908, gfx90a, gfx942 or gfx950 to run.
hip_binary(
    name = "ck-gemm",
    srcs = ["ck-gemm.hip"],
    copts = ["-std=c++20"],
    toolchain = ":ck-tools",
)

cuda_toolchain(
    name = "cuda",
    version = "13.0",
)

# Without --sm, NCCL would build for six generations of GPU.
GENCODE = " ".join(gencode(options.sm or ["90"]))

fetch(
    name = "nccl-src",
    sha256 = "e67239212c395bfdb398a7519491840d06fdf6b599c299f97c7ed0109777bba1",
    urls = ["mirror://debian/pool/contrib/n/nvidia-nccl/nvidia-nccl_2.29.7-1.orig.tar.gz"],
)

# NCCL 2.29.7 with only its kernels that sum floats over all ranks. `-D nccl_functions=` builds all
# of them, which takes hours. Its `make install` ignores DESTDIR, so the files are named here.
make(
    name = "nccl",
    src = ":nccl-src",
    outputs = {
        "build/bin/*": "bin",
        "build/include/*": "include",
        "build/lib/*": "lib",
    },
    targets = ["src.build"],
    toolchain = ":cuda",
    variables = {
        "NVCC_GENCODE": GENCODE,
        "ONLY_FUNCS": options.get("nccl_functions", "AllReduce (Sum|PreMulSum) f32 * *"),
    },
)

release(
    name = "nccl-pkg",
    src = ":nccl",
    format = "tar.zst",
    version = "2.29.7-1",
)

# `hbuild run //cuda:allreduce --program allreduce` checks that NCCL on the GPUs at hand.
make(
    name = "allreduce",
    src = "allreduce",
    outputs = {"build/allreduce*": "bin"},
    toolchain = ":cuda",
    variables = {
        "NCCL_HOME": "/usr",
        "NVCC_GENCODE": GENCODE,
    },
    deps = [":nccl"],
)

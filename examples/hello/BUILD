hip_binary(
    name = "saxpy",
    srcs = ["saxpy.hip"],
    toolchain = "//rocm:rocm-5.7",
)

hip_binary(
    name = "saxpy-7.2",
    srcs = ["saxpy.hip"],
    toolchain = "//rocm:rocm-7.2",
)

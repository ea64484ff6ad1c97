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

release(
    name = "saxpy-pkg",
    src = ":saxpy",
    depends = ["libamdhip64-5 (>= 5.7)"],
    description = "Scales and adds two vectors on an AMD GPU",
    format = "deb",
    license = "Apache-2.0",
    strip = True,
    version = "1.0-1",
)

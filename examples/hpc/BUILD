rocm_toolchain(
    name = "ucx-tools",
    packages = [
        "autoconf",
        "automake",
        "libhsakmt-dev",
        "libnuma-dev",
        "libtool",
    ],
    version = "5.7",
)

fetch(
    name = "ucx-src",
    sha256 = "1a88e09ca1b406c046a469c2ae271d2c330050b5664c0bcd9890e26c6ef09f3c",
    urls = ["mirror://debian/pool/main/u/ucx/ucx_1.13.1.orig.tar.xz"],
)

patch(
    name = "ucx-patched",
    src = ":ucx-src",
    patches = ["ucx-cstdint.patch"],
)

# UCX 1.13.1 with its ROCm transports, from autogen.sh.
autotools(
    name = "ucx",
    src = ":ucx-patched",
    # Debian's archive has renamed a folder that configure needs.
    autogen = "mv debian.upstream debian; ./autogen.sh",
    configure_args = [
        "--disable-static",
        "--with-rocm=/opt/rocm",
        "--without-go",
        "--without-java",
    ],
    env = {
        "CC": "gcc",
        # UCX makes errors of all warnings, and is older than this compiler.
        "CFLAGS": "-O2 -Wno-error",
        "CXX": "g++",
    },
    # configure goes on quietly without ROCm if it does not find it.
    post_install = "ls $OUT/usr/lib/ucx/libuct_rocm.so",
    toolchain = ":ucx-tools",
)

//! GPU binaries in each form that the compilers write, built once for all tests.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::harness::Workspace;

/// The constant in the kernel `marked`. Each target's code holds it once.
pub const MARK: [u8; 4] = 0x1234_abcd_u32.to_le_bytes();

// Without the runtime's headers a compile takes a fraction of the time.
const SOURCE: &str = r#"
#ifdef __HIP__
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#define __global__ __attribute__((global))
#endif
namespace NAME {
__global__ void plain(int *p) { *p = 1; }
template <class T> __global__ void marked(T *p) { *p = MARK; }
template __global__ void marked<int>(int *);
}
"#;

const HIP: &str = r#"
hip() { hipcc -x hip $SRCS -nogpuinc -nogpulib -fPIC -O2 -DNAME=one -DMARK=0x1234abcd "$@"; }
set -- --offload-arch=gfx90a:xnack- --offload-arch=gfx1030
hip "$@" -c -o one.o
hip --offload-arch=gfx1030 -c -o two.o -DNAME=two -DMARK=2 -w
hip "$@" -c -o rdc.o -fgpu-rdc
hip "$@" --cuda-device-only -c -o bundle.hipfb
hip --offload-arch=gfx90a:xnack- --cuda-device-only --no-gpu-bundle-output -c -o code.hsaco
cc -shared one.o two.o -o lib.so
cc -shared two.o one.o -o swapped.so
ar rc lib.a one.o two.o
"#;

const HIP_7: &str = r#"
hip "$@" -c -o compressed.o --offload-compress
hip "$@" -c -o changed.o --offload-compress -DMARK=0x1234abce -w
hip "$@" -c -o new-driver.o -fgpu-rdc --offload-new-driver
hip "$@" -c -o compressed-rdc.o -fgpu-rdc --offload-compress
cc -shared compressed.o two.o -o compressed.so
"#;

const CUDA: &str = r#"
cuda() { nvcc -x cu $SRCS -DNAME=one "$@"; }
set -- -gencode arch=compute_80,code=sm_80 -gencode arch=compute_80,code=compute_80
cuda "$@" -DMARK=0x1234abcd -dc -o rdc.o
cuda "$@" -DMARK=0x1234abcd -c -o zstd.o -Xfatbin -compress-all
cuda "$@" -DMARK=0x1234abce -fatbin -o changed.fatbin -Xfatbin -compress-all --compress-mode=speed
cuda "$@" -DMARK=0x1234abcd -fatbin -o lz4.fatbin -Xfatbin -compress-all --compress-mode=speed
cuda "$@" -DMARK=0x1234abcd -fatbin -o plain.fatbin --no-compress
cuda -DMARK=1 -arch=sm_90a -cubin -o code.cubin
fatbinary --create specific.fatbin --image3=kind=elf,sm=90a,file=code.cubin
"#;

pub type Samples = BTreeMap<String, Vec<u8>>;

pub static ROCM_5: LazyLock<Samples> =
    LazyLock::new(|| build(Workspace::bare().with_rocm(&["5.7"]), "//rocm:5.7", HIP));
pub static ROCM_7: LazyLock<Samples> = LazyLock::new(|| {
    build(Workspace::bare().with_rocm(&["7.2"]), "//rocm:7.2", &format!("{HIP}{HIP_7}"))
});
pub static NVCC: LazyLock<Samples> =
    LazyLock::new(|| build(Workspace::bare().with_cuda(), ":cuda", CUDA));

fn build(workspace: Workspace, toolchain: &str, script: &str) -> Samples {
    workspace.write("k.cpp", SOURCE);
    let cmd = format!("SRCS=$(realpath $SRCS); cd $OUT\n{script}");
    workspace.declare(&format!(
        r#"genrule(name = "x", toolchain = "{toolchain}", srcs = ["k.cpp"], cmd = {cmd:?})"#
    ));
    workspace.build("//:x");
    let files = workspace.path("hbuild-out/x").read_dir().unwrap().map(Result::unwrap);
    files
        .map(|f| (f.file_name().into_string().unwrap(), std::fs::read(f.path()).unwrap()))
        .collect()
}

/// A folder that holds `samples`.
pub fn folder(samples: &Samples) -> Workspace {
    let workspace = super::anywhere();
    samples.iter().for_each(|(name, bytes)| workspace.write(name, bytes));
    workspace
}

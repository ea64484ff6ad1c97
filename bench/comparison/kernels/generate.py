#!/usr/bin/python3
"""Makes an archive of code objects as Tensile does. It asks the assembler which instructions the GPU has, writes
kernels in a temporary folder, and then assembles or compiles them in parallel."""

import argparse
import os
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# gfx90a lacks the last.
INSTRUCTIONS = ["v_add_f32 v0, {}, v1", "v_fmac_f32 v0, {}, v1", "v_mul_f32 v0, {}, v1", "v_dual_mov_b32 v0, {}"]

HIP_KERNEL = """\
#include <hip/hip_runtime.h>
extern "C" __global__ void kernelN(float *x) {
#pragma unroll
  for (int at = 0; at < 64; at++) x[threadIdx.x + at] *= sinf(x[at] + N);
}
"""


def assembler(compiler: list[str], gpu: str) -> list[str]:
    return [*compiler, "-x", "assembler", "-target", "amdgcn-amd-amdhsa", f"-mcpu={gpu}"]


def is_known(instruction: str, compiler: list[str], gpu: str, folder: Path) -> bool:
    command = [*assembler(compiler, gpu), "-"]
    return subprocess.run(command, input=instruction.encode(), cwd=folder, capture_output=True, check=False).returncode == 0


def is_hip(kernel: int) -> bool:
    return kernel % 4 == 0


def build_kernel(number: int, instructions: list[str], compiler: list[str], gpu: str, folder: Path) -> Path:
    if not is_hip(number):
        source = folder / f"kernel{number}.s"
        lines = [".text", f".globl kernel{number}", f"kernel{number}:", *instructions * (20 + number), "s_endpgm", ""]
        source.write_text("\n".join(lines))
        command = assembler(compiler, gpu)
    else:
        source = folder / f"kernel{number}.hip"
        source.write_text(HIP_KERNEL.replace("N", str(number)))
        command = [*compiler, "-O3", f"--offload-arch={gpu}", "--offload-device-only", "--no-gpu-bundle-output"]
    subprocess.run([*command, "-c", str(source), "-o", str(source.with_suffix(".o"))], check=True)
    return source.with_suffix(".o")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", required=True)
    parser.add_argument("--questions", type=int, required=True)
    parser.add_argument("--kernels", type=int, required=True)
    parser.add_argument("output")
    parser.add_argument("compiler", nargs="+", help="with its launcher, if it has one")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        questions = [INSTRUCTIONS[number % len(INSTRUCTIONS)].format(number) for number in range(args.questions)]
        known = [question for question in questions if is_known(question, args.compiler, args.gpu, folder)]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            builds = [pool.submit(build_kernel, it, known, args.compiler, args.gpu, folder) for it in range(args.kernels)]
        assembled = [str(build.result()) for number, build in enumerate(builds) if not is_hip(number)]
        compiled = [build.result() for number, build in enumerate(builds) if is_hip(number)]
        linked = folder / "assembled.co"
        linker = [*args.compiler, "-target", "amdgcn-amd-amdhsa", f"-mcpu={args.gpu}"]
        subprocess.run([*linker, *assembled, "-o", str(linked)], check=True)
        # A compiled kernel is a whole code object already.
        with tarfile.open(args.output, "w") as archive:
            for path in [linked, *compiled]:
                member = tarfile.TarInfo(path.name)
                member.size = path.stat().st_size
                with path.open("rb") as content:
                    archive.addfile(member, content)


if __name__ == "__main__":
    main()

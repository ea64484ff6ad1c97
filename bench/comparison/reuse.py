"""Measures what hbuild does again after a small change, and prints the CPU ratios as a Markdown table."""

import sys

import compilers
import develop
import generator
import offload_driver
import rccl
from runner import Row, main

ROWS: dict[str, Row] = {
    "rccl-package": rccl.package_cpu,
    "rccl-patch": rccl.patch_cpu,
    "develop": develop.edits,
    "generator": generator.unrelated_edit,
    "new-driver": offload_driver.second_target,
    "toolchain": compilers.variant,
    "rccl-cold": rccl.cold_cpu,
}

if __name__ == "__main__":
    sys.exit(main("bench/reuse", __doc__, ROWS))

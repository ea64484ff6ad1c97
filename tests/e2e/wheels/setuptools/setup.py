"""A project that runs nvcc by itself, and loads the shared CUDA runtime."""

import os
import subprocess

from setuptools import Extension, setup

subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", "../kernel.cu", "-o", "kernel.o"], check=True)
adder = Extension(
    "adder",
    [os.path.abspath("../module.c")],
    extra_objects=["kernel.o"],
    libraries=["cudart", "stdc++"],
    library_dirs=[os.environ["CUDA_HOME"] + "/lib64"],
)
setup(name="adder", version="3", ext_modules=[adder])

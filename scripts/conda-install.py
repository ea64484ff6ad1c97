"""Installs conda-forge packages and their dependencies, for `tool` on a machine without micromamba.

Usage: conda-install.py PREFIX SPEC...
"""

import asyncio
import sys

import rattler


async def install(prefix: str, *specs: str) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))

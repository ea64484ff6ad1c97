"""Calls a Python project's build backend, as PEP 517 describes.

Its arguments are a build folder, the config settings as JSON, and pairs of CMake variables and values. It
leaves the wheel's files in $OUT. Tagging and packing are left to `ctx.actions.wheel`.
"""

import importlib
import importlib.metadata
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILD = sys.argv[1]
JOBS = os.environ.get("HBUILD_JOBS", "1")
# PyPI's packages of these only wrap the programs, so the toolchain's own will do.
PROGRAMS = ["cmake", "ninja", "patchelf"]
CONDA_NAMES = {"build": "python-build", "torch": "pytorch"}
# Where the vendors' packages put their libraries, which is all that a wheel may know of its host.
SEARCHED = ("$ORIGIN", "${ORIGIN}", "/opt/rocm", "/usr/local/cuda")


def version_of(name: str) -> str | None:
    if name in PROGRAMS and shutil.which(name):
        said = subprocess.run([name, "--version"], check=False, capture_output=True, text=True).stdout
        return next(iter(re.findall(r"\d+(?:\.\d+)+", said)), None)
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def require(requirements: list[str]) -> None:
    """Stops with the line to add, unless all of these are installed."""
    missing, specs = [], []
    for text in requirements:
        try:
            wanted = Requirement(text)
        except InvalidRequirement as error:
            sys.exit(f"the project's build requirement {text!r} is invalid: {error}")
        if wanted.marker and not wanted.marker.evaluate():
            continue
        name = canonicalize_name(wanted.name)
        version = version_of(name)
        if not version or not wanted.specifier.contains(version, prereleases=True):
            missing.append(text + (f" (it has {version})" if version else ""))
            specs.append(CONDA_NAMES.get(name, name) + str(wanted.specifier))
    if missing:
        sys.exit(f"the build lacks {', '.join(missing)}\nadd {json.dumps(specs)[1:-1]} to `build_requires`, and run `hbuild lock`")


def read_project() -> dict[str, Any]:
    if not Path("pyproject.toml").exists():
        if not Path("setup.py").exists():
            sys.exit(f"there is no pyproject.toml or setup.py in {os.getcwd()}: set `subdir`")
        return {}
    try:
        project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
    except ValueError as error:
        sys.exit(f"cannot read pyproject.toml: {error}")
    pythons = project.get("project", {}).get("requires-python", "")
    own = "{}.{}.{}".format(*sys.version_info)
    if own not in SpecifierSet(pythons):
        sys.exit(f"the project needs Python {pythons}, and this is {own}: set `python`, and run `hbuild lock`")
    return project


def forget_conda() -> None:
    """Takes conda's folders out of setuptools' flags, so that headers and libraries are the toolchain's."""
    variables = sysconfig.get_config_vars()
    option = re.compile(r"(?:(?:-B|-isystem) +|(?<!\S)-[IL]|-Wl,-rpath(?:-link)?,)" + re.escape(sys.prefix) + r"\S*")
    for name in ["BLDSHARED", "CC", "CFLAGS", "CPPFLAGS", "CXX", "LDCXXSHARED", "LDFLAGS", "LDSHARED"]:
        variables[name] = " ".join(option.sub("", variables.get(name) or "").split())


def for_torch(targets: list[str]) -> str:
    """CMake's `80;90a-real` as PyTorch spells it, `8.0+PTX;9.0a`. The same targets get PTX as under `gencode`."""
    with_ptx = [it for it in targets if it.endswith("-virtual")] + [it for it in targets if not it.endswith("-real")][-1:]
    return ";".join(re.sub(r"(\d[a-z]?)(-.*)?$", r".\1", it) + ("+PTX" if it in with_ptx else "") for it in targets)


def prepare(backend: str, defines: dict[str, str]) -> dict[str, Any]:
    """Tells the backend of the GPU targets, the jobs, and a new build folder. Returns settings for it."""
    os.environ.update(CMAKE_BUILD_PARALLEL_LEVEL=JOBS, MAX_JOBS=JOBS)

    # Temporary names reach compiler calls and outputs, so they must be the same in each build.
    names = (f"{number:08}" for number in itertools.count())
    tempfile._get_candidate_names = lambda: names  # type: ignore[attr-defined]
    if backend.startswith("scikit_build_core.build"):
        return {"build-dir": BUILD} | {"cmake.define." + name: value for name, value in defines.items()}
    if backend == "mesonpy":
        return {"build-dir": BUILD, "compile-args": ["-j" + JOBS]}

    # A variable is in the key of each compiler call, so only setup.py, which has no other way, gets these.
    forget_conda()
    arguments = " ".join(f"-D{name}={value}" for name, value in defines.items())
    os.environ["CMAKE_ARGS"] = f"{arguments} {os.environ.get('CMAKE_ARGS', '')}".strip()
    if sm := defines.get("CMAKE_CUDA_ARCHITECTURES"):
        os.environ.setdefault("CUDAARCHS", sm)
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", for_torch(sm.split(";")))
    if gfx := defines.get("GPU_TARGETS"):
        os.environ.setdefault("PYTORCH_ROCM_ARCH", gfx)

    # A `build` folder that came with the sources would pass for fresh.
    Path("/tmp/hbuild-setup.cfg").write_text(f"[build]\nbuild_base = {BUILD}\n")
    os.environ.setdefault("DIST_EXTRA_CONFIG", "/tmp/hbuild-setup.cfg")
    return {}


def list_tracked_files() -> None:
    """setuptools-scm asks git which data files belong in the wheel, and a source has no repository to tell."""
    if not importlib.metadata.entry_points(group="setuptools.file_finders"):
        return
    if subprocess.run(["git", "rev-parse", "HEAD"], check=False, capture_output=True).returncode == 0:
        from setuptools.command import egg_info

        files = sorted(str(path) for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts)
        egg_info.walk_revctrl = lambda folder="": iter(files)


def drop_search_paths(path: Path) -> None:
    """Removes the sandbox's folders from a binary's RPATH or RUNPATH."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return
    old = subprocess.run(["patchelf", "--print-rpath", path], check=False, capture_output=True, text=True).stdout.strip()
    new = ":".join(folder for folder in old.split(":") if folder.startswith(SEARCHED))
    if new != old:
        # Only an RPATH also serves the libraries that the binary loads, and it finds all that a RUNPATH does.
        subprocess.run(["patchelf", *(["--force-rpath", "--set-rpath", new] if new else ["--remove-rpath"]), path], check=True)


def unpack(wheel: Path, folder: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if path.is_file():
                path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
                drop_search_paths(path)


def configures(backend: str) -> bool:
    """Whether the build has a configure step, after which a trial can be ended."""
    setup = Path("setup.py").read_bytes().lower() if Path("setup.py").exists() else b""
    runs_cmake = Path("CMakeLists.txt").exists() and (b"cmake" in setup or b"skbuild" in setup)
    return runs_cmake or backend.startswith(("mesonpy", "scikit_build_core."))


def main() -> None:
    chosen, pairs = json.loads(sys.argv[2]), sys.argv[3:]
    system = read_project().get("build-system", {})
    require(system.get("requires", ["setuptools"]))
    name = system.get("build-backend", "setuptools.build_meta:__legacy__")
    settings = prepare(name, dict(zip(pairs[::2], pairs[1::2])))
    for key, value in chosen.items():
        is_added = key == "compile-args" and key in settings
        settings[key] = settings[key] + ([value] if isinstance(value, str) else value) if is_added else value

    sys.path[:1] = [os.path.abspath(folder) for folder in system.get("backend-path", [])]
    module, _, attributes = name.partition(":")
    if module.startswith("setuptools."):
        require(["setuptools"])
    backend = importlib.import_module(module)
    if "setuptools" in sys.modules:
        list_tracked_files()
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)

    # As with other front ends, each hook has a process of its own: setup.py may not bear running twice.
    if hasattr(backend, "get_requires_for_build_wheel"):
        if not os.fork():
            require(backend.get_requires_for_build_wheel(settings))
            return
        if os.wait()[1]:
            sys.exit(1)
    if "HBUILD_TRIAL" in os.environ and not configures(name):
        return
    folder = tempfile.mkdtemp()
    unpack(Path(folder, backend.build_wheel(folder, settings)), os.environ["OUT"])


try:
    main()
except ModuleNotFoundError as error:
    sys.excepthook(*sys.exc_info())
    sys.exit(f"add the package that brings the module {error.name} to `build_requires`, and run `hbuild lock`")

"""Turns the sources of a `cc_*`, `hip_*` or `cuda_*` target into objects, with one action for each."""

load("environment.star", "OUT", "WORKSPACE", "environment", "lacks_compiler", "may_hold", "package_folder", "run")
load("gpus.star", "gencode")
load("kits.star", "COMPILERS")

_C = ["c", "S", "s"]
_CXX = ["C", "c++", "cc", "cpp", "cxx"]
_CUDA = ["cu"]
_HIP = ["cu", "hip"]

# What a folder holds is not known before the build, so its sources are found then.
_COMPILE_FOLDER = """\
folder=$1 stem=$2 patterns=$3; shift 3
set -f
find "$folder/" ! -type d '(' $patterns ')' >/tmp/sources
while IFS= read -r file; do
    "$@" -c "$file" -o "%s/$stem$(printf %%s "${file#"$folder"}" | tr / ,).o"
done </tmp/sources
""" % OUT

def extension(target: Target) -> str:
    name = target.path.split("/")[-1]
    return name.split(".")[-1] if "." in name else ""

def is_folder(target: Target) -> bool:
    """Of a path in another target's output, only the name tells."""
    return target.is_folder or (target.label.startswith("//") and not extension(target))

def is_compiled(target: Target) -> bool:
    return not is_folder(target) and extension(target) in _C + _CXX + _HIP

def compiler_env(ctx: Context, trees: dict[Artifact, str]) -> dict[str, str]:
    """Each call names its GPU targets, so host code need not depend on the list."""
    return {name: value for name, value in environment(ctx, trees).items() if name not in ("HBUILD_GFX", "HBUILD_NVCC_TARGETS", "HCC_AMDGPU_TARGET")}

def _compiler(ctx: Context, env: dict[str, str], variable: str) -> str:
    if variable in env:
        return env[variable]
    if not may_hold(ctx.attr.toolchain, variable):
        message, hint = lacks_compiler(ctx, variable)
        fail(message, hint = hint, attr = "toolchain")
    return COMPILERS[variable].kit.env[variable]

def hip_compiler(ctx: Context, env: dict[str, str]) -> str:
    return _compiler(ctx, env, "HIPCXX")

def cuda_compiler(ctx: Context, env: dict[str, str]) -> str:
    return _compiler(ctx, env, "CUDACXX")

def cuda_home(ctx: Context, env: dict[str, str]) -> str:
    return env.get("CUDA_HOME") or cuda_compiler(ctx, env).removesuffix("/bin/nvcc")

def _for_nvcc(flags: list[str]) -> list[str]:
    """nvcc splits a definition at commas, and passes an option that it does not know on as one word."""
    flags = [flag.replace(",", "\\,") if flag.startswith("-D") else flag for flag in flags]
    return ["-forward-unknown-to-host-compiler", "-iquote" + WORKSPACE] + flags

def device_flags(rdc: bool) -> list[str]:
    return ["--offload-arch=" + gfx for gfx in options.gfx] + (["-fgpu-rdc"] if rdc else [])

def objects(ctx: Context, language: str, flags: list[str], headers: list, trees: dict[Artifact, str]) -> list[Artifact]:
    """Folders of objects. Each object is named after its source's path, so they can share a folder."""
    env = compiler_env(ctx, trees)
    flags = flags + ctx.attr.copts

    # Options such as -std=c++20 suit only one of a target's languages.
    is_cxx_option = lambda flag: flag.startswith("-std=") and "++" in flag
    is_c_option = lambda flag: flag.startswith("-std=") and "++" not in flag
    c_flags, cxx_flags = [f for f in flags if not is_cxx_option(f)], [f for f in flags if not is_c_option(f)]
    common = ["-fPIC", "-iquote", WORKSPACE]

    # Host code that uses a HIP library needs ROCm's headers, which only a HIP compile finds in AMD's layout.
    if "-D__HIP_PLATFORM_AMD__" in flags and ("ROCM_PATH" in env or may_hold(ctx.attr.toolchain, "HIPCXX")):
        common += ["-idirafter", env.get("ROCM_PATH", "/opt/rocm") + "/include"]
    if language == "cuda":
        nvcc = [cuda_compiler(ctx, env), "-O3", "-Xcompiler=-fPIC"]
        commands = [
            (_C, [env.get("CC", "cc"), "-O2", "-isystem", cuda_home(ctx, env) + "/include"] + common + c_flags),
            (_CXX, nvcc + _for_nvcc(cxx_flags) + ["-x", "c++"]),
            (_CUDA, nvcc + gencode(options.sm) + (["-rdc=true"] if ctx.attr.rdc else []) + _for_nvcc(cxx_flags)),
        ]
    else:
        commands = [(_C, [env.get("CC", "cc"), "-O2"] + common + c_flags)]
        if language == "hip":
            commands.append((_CXX + _HIP, [hip_compiler(ctx, env), "-O3"] + device_flags(ctx.attr.rdc) + common + cxx_flags + ["-x", "hip"]))
        else:
            commands.append((_CXX, [env.get("CXX", "c++"), "-O2"] + common + cxx_flags))

    found = []
    for src in {src.path: src for src in ctx.attr.srcs}.values():
        if is_compiled(src) and not [extensions for extensions, _ in commands if extension(src) in extensions]:
            hint = "use `hip_library` or `hip_binary`" + (", or `cuda_library` or `cuda_binary`" if extension(src) in _CUDA else "")
            fail("`{}` is GPU code".format(src.label), hint = hint, attr = "srcs")
        name = src.path.removeprefix(package_folder(ctx) + "/").removeprefix(WORKSPACE).replace("/", ",")
        stem = "_" + name if name.startswith(".") else name
        for extensions, command in commands:
            if is_folder(src):
                patterns = " -o ".join(["-name *." + suffix for suffix in extensions])
                args = ["/bin/sh", "-ec", _COMPILE_FOLDER, "compile", src.path, stem, patterns] + command
            elif extension(src) in extensions:
                args = command + ["-c", src.path, "-o", "{}/{}.o".format(OUT, stem)]
            else:
                continue
            found.append(run(ctx, args, trees, [src] + headers, cwd = package_folder(ctx), env = env, kind = "object", names_targets = True, subject = src.label))
    return found

"""C, C++, HIP and CUDA libraries and programs. Each output is laid out like an install prefix."""

load("checks.star", "GPU_ATTRS", "checked")
load("compile.star", "compiler_env", "cuda_compiler", "cuda_home", "device_flags", "hip_compiler", "is_compiled", "is_folder", "objects")
load("environment.star", "COMMAND_ATTRS", "OUT", "environment", "installs", "package_folder", "prefixes", "run", "unique")
load("gpus.star", "gencode", "gpu_names")
load("providers.star", "ContentInfo", "InstallInfo", "provider")
load("test.star", "gpu_attr")

# Where other kinds of rules see these targets.
_PREFIX = "/usr/local"

# For each GPU language, the option that names its targets, and an example.
_TARGETS = {"cuda": ("sm", "90"), "hip": ("gfx", "gfx90a")}

# Any dependency may hold C++, so the C driver is only for toolchains that have no other.
_LINK = """\
command -v "$1" >/dev/null && driver=$1 || driver=$2
shift 2
exec "$driver" {} "$@"
"""

# What a library and its dependencies ask of the code that uses them. Files are keyed by their path
# in the sandbox, and each library comes before those that it needs.
CcInfo = provider({
    "defines": list[str],
    "headers": dict[str, Artifact],
    "hip": bool,
    "includes": list[str],
    "libraries": dict[str, Artifact],
    "linkopts": list[list[str]],
    "rdc": bool,
    "trees": dict[Artifact, str],
})

# Marks a library that needs the CUDA runtime, and says whether its device code is still to be linked.
_CudaInfo = provider({"rdc": bool})

def _last_of_each(items: list) -> list:
    """Drops repeats, and keeps each item after all that came before any of its copies."""
    return reversed(unique(reversed(items)))

def _include_folders(ctx: Context) -> list[str]:
    folders = []
    for include in ctx.attr.includes:
        if include.startswith("/") or include.startswith(":"):
            fail("`includes` takes folders of the package", hint = "put another target's folder in `hdrs`", attr = "includes")
        folders.append("/".join([package_folder(ctx)] + [name for name in include.split("/") if name not in ("", ".")]))
    return folders + [package_folder(ctx)]

def _include_root(ctx: Context, header: Target) -> str:
    """The folder that `#include` names a header from."""
    if is_folder(header):
        return header.path
    folders = [] if header.label.startswith("//") else _include_folders(ctx)
    return max([folder for folder in folders if header.path.startswith(folder + "/")] or [header.path.rpartition("/")[0]], key = len)

def _combine(ctx: Context, hip: bool) -> typing.Any:
    """The target's own requirements, then those of its dependencies."""
    deps = [dep[CcInfo] for dep in ctx.attr.deps if CcInfo in dep]
    headers = {header.path: header.output for header in ctx.attr.hdrs}
    includes = _include_folders(ctx) + [_include_root(ctx, header) for header in ctx.attr.hdrs]
    trees = installs([dep for dep in ctx.attr.deps if CcInfo not in dep])
    libraries = {}
    for dep in deps:
        headers.update(dep.headers)
        libraries.update(dep.libraries)
        trees.update(dep.trees)
    linkopts = [tuple(flags) for flags in [ctx.attr.linkopts] + [flags for dep in deps for flags in dep.linkopts] if flags]
    return CcInfo(
        defines = unique(ctx.attr.defines + (["__HIP_PLATFORM_AMD__"] if hip else []) + [name for dep in deps for name in dep.defines]),
        headers = headers,
        hip = hip or True in [dep.hip for dep in deps],
        includes = unique(includes + [folder for dep in deps for folder in dep.includes]),
        libraries = {path: libraries[path] for path in _last_of_each([path for dep in deps for path in dep.libraries])},
        linkopts = [list(flags) for flags in _last_of_each(linkopts)],
        rdc = (hip and ctx.attr.rdc) or True in [dep.rdc for dep in deps],
        trees = trees,
    )

def _cuda_of(ctx: Context, is_cuda: bool) -> typing.Any:
    """The `_CudaInfo` of the target with its dependencies, if any of them is CUDA."""
    rdc = [dep[_CudaInfo].rdc for dep in ctx.attr.deps if _CudaInfo in dep] + ([ctx.attr.rdc] if is_cuda else [])
    return _CudaInfo(rdc = True in rdc) if rdc else None

def _compile(ctx: Context, language: str, info: typing.Any) -> list:
    private = [src for src in ctx.attr.srcs if not is_compiled(src)]
    folders = info.includes + [_include_root(ctx, src) for src in private] + [prefix + "/include" for prefix in prefixes(info.trees)]
    flags = ["-I" + folder for folder in unique(folders)] + ["-D" + name for name in info.defines]
    return [("/build/objects", folder) for folder in objects(ctx, language, flags, private + info.headers.items(), info.trees)]

def _link_cuda_device_code(ctx: Context, info: typing.Any, compiled: list, name: str) -> Artifact:
    env = compiler_env(ctx, info.trees)
    archives = [(path, file) for path, file in info.libraries.items() if path.endswith(".a")]
    args = ["/bin/sh", "-ec", 'exec "$0" {} "$@"'.format("/build/objects/*.o" if compiled else ""), cuda_compiler(ctx, env)]
    args += [path for path, _ in archives] + ["-dlink", "-Xcompiler=-fPIC", "-o", OUT + "/device-code.o"] + gencode(options.sm)
    return run(ctx, args, info.trees, compiled + archives, env = env, kind = "object", names_targets = True, subject = name)

def _link(ctx: Context, info: typing.Any, cuda: typing.Any, compiled: list, name: str, shared: bool) -> Artifact:
    env = compiler_env(ctx, info.trees)
    if cuda and cuda.rdc:
        compiled = compiled + [("/build/objects", _link_cuda_device_code(ctx, info, compiled, name))]
    drivers = [hip_compiler(ctx, env)] * 2 if info.hip else [env.get("CXX", "c++"), env.get("CC", "cc")]
    args = ["/bin/sh", "-ec", _LINK.format("/build/objects/*.o" if compiled else ""), "link"] + drivers + ["-o", OUT + "/" + name]
    if shared:
        args += ["-shared", "-Xlinker", "-soname=" + name]
    if info.hip:
        args += ["--hip-link"] + (device_flags(True) if info.rdc else [])
    if [path for path in info.libraries if path.endswith(".so")]:
        args.append("-Wl,-rpath,$ORIGIN/../lib")
    for prefix in prefixes(info.trees):
        args += ["-L{}/lib".format(prefix), "-Xlinker", "-rpath={}/lib".format(prefix)]
    args += list(info.libraries) + [flag for flags in info.linkopts for flag in flags]
    if cuda:
        libraries = cuda_home(ctx, env) + "/lib64"
        args += ["-L" + libraries, "-L{}/stubs".format(libraries), "-lcudadevrt", "-lcudart_static", "-ldl", "-lpthread", "-lrt"]
    linked = run(ctx, args, info.trees, compiled + info.libraries.items(), cwd = package_folder(ctx), env = env, kind = "binary", names_targets = True, subject = name)
    return ctx.actions.select(linked, name)

def _archive(ctx: Context, compiled: list, name: str) -> Artifact:
    env = compiler_env(ctx, {})
    args = ["/bin/sh", "-ec", 'exec "$0" rcsD "$1" /build/objects/*.o', env.get("AR", "ar"), OUT + "/" + name]
    return ctx.actions.select(run(ctx, args, {}, compiled, env = env, kind = "archive", names_targets = True, subject = name), name)

def _runnable(ctx: Context, name: str, trees: dict[Artifact, str], test: bool) -> list:
    """The providers of the program `name`, which `trees` install."""
    args, data = (ctx.attr.args, list(ctx.attr.data)) if test else ([], [])
    command = run(ctx, [_PREFIX + "/bin/" + name] + args, trees, data, cwd = package_folder(ctx), env = environment(ctx, trees))
    return [RunInfo(command)] + ([TestInfo(command, gpu = ctx.attr.gpu)] if test else [])

def _target(ctx: Context, language: str, binary: bool, test: bool = False) -> list:
    info, cuda = _combine(ctx, language == "hip"), _cuda_of(ctx, language == "cuda")
    compiled = _compile(ctx, language, info)
    name = ctx.name.split("/")[-1]
    files = [("lib/" + path.split("/")[-1], file) for path, file in info.libraries.items() if path.endswith(".so")]
    own = {}
    if binary:
        if not compiled and not info.libraries:
            fail("a program needs a C, C++, HIP or CUDA source, or a library that has one", attr = "srcs")
        files.append(("bin/" + name, _link(ctx, info, cuda, compiled, name, False)))
    elif compiled:
        name = "lib{}.{}".format(name, "so" if ctx.attr.shared else "a")
        library = _link(ctx, info, cuda, compiled, name, True) if ctx.attr.shared else _archive(ctx, compiled, name)
        own["/build/libraries/{}/{}".format(ctx.label[2:].replace(":", "/").lstrip("/"), name)] = library
        files.append(("lib/" + name, library))
    if not binary:
        files += [("include" + header.path.removeprefix(_include_root(ctx, header)), header.output) for header in ctx.attr.hdrs]

    output = ctx.actions.merge(files)
    if language in _TARGETS and not getattr(options, _TARGETS[language][0]):
        hint = "pass `--{0} {1}`, or set `{0} = [\"{1}\"]` in hbuild.toml".format(*_TARGETS[language])
        output = ctx.actions.fail("{} code needs a GPU target, and none is set".format(language.upper()), hint = hint)
        own = {path: output for path in own}
    gpus = gpu_names(ctx, amd = language == "hip", nvidia = language == "cuda") if compiled else []
    content = ContentInfo(gpus = gpus, gpus_if_any = gpu_names(ctx), prefix = "/usr", toolchain = ctx.attr.toolchain)
    output, for_release = checked(ctx, output, content, [folder for _, folder in compiled] if gpus else [])
    trees = {ctx.actions.merge([(_PREFIX, output)]): _PREFIX} | (info.trees if binary else installs(ctx.attr.deps))
    providers = [DefaultInfo(output), InstallInfo(trees = trees)] + for_release
    if binary:
        return providers + _runnable(ctx, name, trees, test)

    # A shared library's device code is linked already.
    rdc = (True in [dep[CcInfo].rdc for dep in ctx.attr.deps if CcInfo in dep]) if ctx.attr.shared else info.rdc
    if cuda:
        providers.append((_cuda_of(ctx, False) or _CudaInfo(rdc = False)) if ctx.attr.shared else cuda)
    fields = {field: getattr(info, field) for field in dir(info)}
    return providers + [CcInfo(**(fields | {"libraries": own | info.libraries, "rdc": rdc}))]

def _cc_library(ctx: Context) -> list:
    return _target(ctx, "cc", binary = False)

def _cc_binary(ctx: Context) -> list:
    return _target(ctx, "cc", binary = True)

def _hip_library(ctx: Context) -> list:
    return _target(ctx, "hip", binary = False)

def _hip_binary(ctx: Context) -> list:
    return _target(ctx, "hip", binary = True)

def _cuda_library(ctx: Context) -> list:
    return _target(ctx, "cuda", binary = False)

def _cuda_binary(ctx: Context) -> list:
    return _target(ctx, "cuda", binary = True)

def _cc_test(ctx: Context) -> list:
    return _target(ctx, "cc", binary = True, test = True)

def _hip_test(ctx: Context) -> list:
    return _target(ctx, "hip", binary = True, test = True)

def _cuda_test(ctx: Context) -> list:
    return _target(ctx, "cuda", binary = True, test = True)

_ATTRS = COMMAND_ATTRS | GPU_ATTRS | {
    "copts": attr.string_list(doc = "Compiler arguments, one an element. A `-std=` reaches only its own language."),
    "defines": attr.string_list(doc = "`NAME` or `NAME=VALUE`, for dependents too."),
    "hdrs": attr.label_list(doc = "Headers for this target and its dependents. A folder is itself on the include path."),
    "includes": attr.string_list(doc = "Folders of the package for the include path, of dependents too. The package's folder and the workspace's root are always searched."),
    "linkopts": attr.string_list(doc = "Linker arguments, for dependents too. Name a `cmake` dependency's library here, as `-lrccl`."),
    "srcs": attr.label_list(doc = "Sources and private headers. A folder stands for all in it."),
}

_SHARED = {"shared": attr.bool(doc = "Make `lib/libNAME.so` in place of `lib/libNAME.a`.")}
_RDC = {"rdc": attr.bool(doc = "Relocatable device code, which can call across files and static libraries.")}

cc_library = rule(_cc_library, attrs = _ATTRS | _SHARED, doc = "A C or C++ library, with its headers in `include/`.")
cc_binary = rule(_cc_binary, attrs = _ATTRS, doc = "A C or C++ program, as `bin/NAME`.")
hip_library = rule(_hip_library, attrs = _ATTRS | _RDC | _SHARED, doc = "A HIP library for `--gfx`, with its headers in `include/`.")
hip_binary = rule(_hip_binary, attrs = _ATTRS | _RDC, doc = "A HIP program for `--gfx`, as `bin/NAME`.")
cuda_library = rule(_cuda_library, attrs = _ATTRS | _RDC | _SHARED, doc = "A CUDA library for `--sm`, with its headers in `include/`.")
cuda_binary = rule(_cuda_binary, attrs = _ATTRS | _RDC, doc = "A CUDA program for `--sm`, as `bin/NAME`.")

_TEST_ATTRS = _ATTRS | {
    "args": attr.string_list(doc = "The program's arguments."),
    "data": attr.label_list(doc = "Files that the program reads."),
}

cc_test = rule(_cc_test, attrs = _TEST_ATTRS | {"gpu": gpu_attr()}, doc = "A `cc_binary` that is a test.")
hip_test = rule(_hip_test, attrs = _TEST_ATTRS | _RDC | {"gpu": gpu_attr("amd")}, doc = "A `hip_binary` that is a test.")
cuda_test = rule(_cuda_test, attrs = _TEST_ATTRS | _RDC | {"gpu": gpu_attr("nvidia")}, doc = "A `cuda_binary` that is a test.")

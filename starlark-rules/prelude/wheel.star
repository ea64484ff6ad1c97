"""A Python project as a wheel, built by its own backend with a Python from conda-forge."""

load("checks.star", "after", "owed")
load("environment.star", "OUT", "PATH", "destdir_content", "environment", "installs", "owed_by_content", "run")
load("fetch_content.star", "PLACE_FILES", "WISHES", "WISH_FOR_FILES", "fetch_content")
load("gpus.star", "CMAKE_GFX_VARIABLES", "gfx_of", "is_unsupported", "sm_of", "unless_unsupported")
load("products.star", "forget_ninja_logs")
load("recipe.star", "HOOK", "RECIPE_ATTRS", "WORK", "as_trial", "local_products", "located", "project_folder")
load("revision.star", "with_revision")
load("shell.star", "HELPERS")
load("wheel_builder.star", "BUILDER")

_PREFIX = "/opt/python"
_SOURCE = WORK + "/source"
_BUILDER = HELPERS + "/build_wheel.py"
_WRAPPER = HELPERS + "/configure.sh"
_UNPACKED = "/build/wheel"
_BUILD_FOLDER = WORK + "/build"

# Runs in place of cmake and meson. It marks the compiles of a configure step as probes, and ends a trial
# before anything is built. /tmp/hbuild-configured then names the build folder, which a setup.py may choose itself.
_WRAPPER_TEXT = """\
#!/bin/sh
[ -z "$HBUILD_PROBES" ] || exec "$@"
end_trial() { (cd "$1" && pwd) >/tmp/hbuild-configured; exit 1; }
case $2 in
    --build) [ -z "$HBUILD_TRIAL" ] || end_trial "$3"; exec "$@" ;;
    --help | --install | --internal | --version | -E | -P | compile | install | introspect) exec "$@" ;;
esac
export HBUILD_PROBES=1
[ -n "$HBUILD_TRIAL" ] || exec "$@"
[ "$2" != setup ] || { "$@" || exit; end_trial %s; }
exec "$@" --trace-expand --trace-redirect=/tmp/hbuild-trace
""" % _BUILD_FOLDER

_START = """\
before=$1 after=$2; shift 2
hook pre_build "$before"
""" + PLACE_FILES

_BUILD = """\
python {} "$@"
hook post_build "$after"
""".format(_BUILDER)

_TRY = 'HBUILD_TRIAL=1 python {} "$@" || [ -e /tmp/hbuild-configured ]\n'.format(_BUILDER)

_FINDINGS = WISH_FOR_FILES + """\
cp {wishes} "$OUT/downloads"
cd "$(cat /tmp/hbuild-configured || echo {folder})" && {{ cp CMakeCache.txt "$OUT/options" || cp meson-info/intro-buildoptions.json "$OUT/options"; }}
""".format(folder = _BUILD_FOLDER, wishes = WISHES)

def _system(ctx: Context) -> Artifact:
    """The toolchain, with Python and the build requirements."""
    version = ctx.attr.python.split(".")
    if len(version) not in (2, 3) or not "".join(version).isdigit() or "" in version or version[0] != "3" or int(version[1]) < 10:
        fail("{} is not a Python that wheels can be built with".format(repr(ctx.attr.python)), hint = 'write "3.10" or later, such as "3.13"', attr = "python")
    own = ["python=" + ctx.attr.python, "packaging", "patchelf"] + (["tomli"] if version[1] == "10" else [])

    # The linker is the toolchain's.
    python = ctx.actions.conda(ctx.attr.channels, own + ctx.attr.build_requires, prefix = _PREFIX, exclude = ["ld_impl_*", "pip"])
    return ctx.actions.toolchain([ctx.attr.toolchain.output, python])

def _settings(ctx: Context) -> str:
    """`config_settings`, as JSON."""
    wrong = lambda: fail("`config_settings` must map names to strings or lists of strings", hint = 'such as {"cmake.define.USE_CUDA": "ON"}', attr = "config_settings")
    if type(ctx.attr.config_settings) != "dict":
        wrong()
    settings = {}
    for name, value in ctx.attr.config_settings.items():
        items = value if type(value) == "list" else [value]
        if [text for text in [name] + items if type(text) != "string"]:
            wrong()
        settings[name] = [located(ctx, text) for text in items] if type(value) == "list" else located(ctx, value)
    return json.encode(dict(sorted(settings.items())))

def _target_defines(ctx: Context) -> list[str]:
    """The names and values of the CMake variables that hold the GPU targets."""
    lists = {name: gfx_of(ctx) for name in CMAKE_GFX_VARIABLES} | {"CMAKE_CUDA_ARCHITECTURES": sm_of(ctx)}
    return [word for name, targets in lists.items() if targets for word in [name, ";".join(targets)]]

def _python_wheel(ctx: Context) -> list:
    project = project_folder(ctx, _SOURCE)
    system = _system(ctx)
    trees = installs(ctx.attr.deps)
    env = {"PYTHONDONTWRITEBYTECODE": "1", "SRC": _SOURCE} | environment(ctx, trees)
    env["PATH"] = _PREFIX + "/bin:" + env.get("PATH", PATH)
    inputs = [(_SOURCE, ctx.attr.src.output)] + ctx.attr.data
    products = local_products(ctx, WORK)
    revision = with_revision(ctx, _SOURCE, env, build_folder = _BUILD_FOLDER)
    downloads = fetch_content(ctx)
    helpers = [(_BUILDER, ctx.actions.write(BUILDER)), (_WRAPPER, ctx.actions.write(_WRAPPER_TEXT, executable = True))]
    hooks = [located(ctx, hook) for hook in [ctx.attr.pre_build, ctx.attr.post_build]]
    step = lambda kind, script: run(
        ctx,
        ["/bin/sh", "-ec", script, kind] + hooks + [_BUILD_FOLDER, _settings(ctx)] + _target_defines(ctx),
        trees,
        inputs + helpers + products.inputs + revision.inputs + downloads.inputs,
        system = system,
        cwd = project,
        env = revision.env | products.env | {"OUT": OUT},
        kind = kind,
        wrappers = {"cmake": _WRAPPER, "meson": _WRAPPER} | revision.wrappers | downloads.wrappers,
        writable = [WORK],
    )
    trial = step("configure", as_trial(_START + _TRY, _FINDINGS, "cat build.ninja CMakeFiles/rules.ninja"))
    ctx.actions.offer_trial(trial, ctx.attr.src.output, mirrors = ctx.attr.mirrors)
    files = step("build", HOOK + (forget_ninja_logs(WORK) if ctx.actions.is_local(ctx.attr.src.output) else "") + _START + _BUILD)
    content = owed(ctx, destdir_content(ctx))
    wheel = ctx.actions.wheel(
        unless_unsupported(ctx, files),
        glibc = env.get("HBUILD_GLIBC", ""),
        external_libraries = ctx.attr.external_libraries,
        gpus = content.gpus,
        gpus_if_any = content.gpus_if_any,
        gpu_exempt = ctx.attr.gpu_exempt,
        calls = [] if is_unsupported(ctx) else [ctx.actions.device_calls(files)],
    )
    wheel = after(ctx, wheel, owed_by_content(ctx, files, content, ctx.attr.gpu_exempt, [files]))
    providers = [DefaultInfo(wheel), ReleaseInfo(name = ctx.name, version = "")]
    if ctx.attr.check:
        # It starts outside the sources, where Python would find the package without its binaries.
        args = ["/bin/sh", "-ec", located(ctx, ctx.attr.check), "check"]
        check = run(ctx, args, trees, inputs + [(_UNPACKED, files)], system = system, cwd = WORK, env = env | {"PYTHONPATH": _UNPACKED}, writable = [WORK])
        providers.append(TestInfo(check, gpu = ctx.attr.check_gpu, after = [wheel]))
    return providers

python_wheel = rule(
    _python_wheel,
    doc = "A Python project, unchanged, as a wheel with its provenance and bill of materials.",
    attrs = {name: value for name, value in RECIPE_ATTRS.items() if name not in ("post_install", "pre_install", "prefix")} | {
        "build_requires": attr.string_list(doc = "conda packages for the project's `[build-system] requires`, such as `scikit-build-core>=0.10`, and for `check`."),
        "channels": attr.string_list(default = ["conda-forge"], doc = "Where Python and `build_requires` come from."),
        "check": attr.string(doc = "A shell command for `hbuild test`. Its Python can import the wheel."),
        "config_settings": attr.data(default = {}, doc = "The backend's settings, each a string or a list, as for pip's `-C`."),
        "external_libraries": attr.string_list(doc = "Patterns for libraries that users have by other means, such as `libcuda.so.1`. They do not count against a manylinux tag."),
        "mirrors": attr.string_dict(doc = "For a download of FetchContent or CPM, by its name, a URL to try before its own."),
        "post_build": attr.string(doc = "A shell command to run after building, with the wheel's files in `$OUT`."),
        "python": attr.string(default = "3.12", doc = "The version of CPython, 3.10 or later."),
    },
)

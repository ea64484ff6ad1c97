"""An upstream CMake project, in two actions: configure, then build and install."""

load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("environment.star", "environment", "installs")
load("fetch_content.star", "PLACE_FILES", "WISHES", "WISH_FOR_FILES", "fetch_content")
load("gpus.star", "CMAKE_GFX_VARIABLES", "gfx_of", "sm_of")
load("out_of_tree.star", "OUT_OF_TREE_ATTRS", "build_with", "configure_with", "install_with", "out_of_tree")
load("recipe.star", "CONFIGURE_ATTRS", "NO_TESTS", "RECIPE_ATTRS", "WARNINGS", "located")
load("shell.star", "shell_words")
load("warnings.star", "WARNING_FUNCTIONS")

# Older ROCm projects pass flags that only hipcc knows. All others get clang, which keeps C++ files host-only.
_PREFER_HIPCC = """\
if [ -n "$HIPCXX" ] && grep -qs hipcc "$project/CMakeLists.txt"; then CXX=hipcc; fi
"""

_CONFIGURE = """\
command -v cmake >/dev/null || { echo 'the toolchain has no cmake: add it to its packages' >&2; exit 127; }
command -v ninja >/dev/null && generator=Ninja || generator='Unix Makefiles'
""" + PLACE_FILES + configure_with('cmake -S "$project" -B . -G "$generator" $HBUILD_CMAKE_TARGETS')

_FINDINGS = WISH_FOR_FILES + """\
cp CMakeCache.txt "$OUT/options"
cp %s "$OUT/downloads"
""" % WISHES

# What is removed holds times and random names, and would make every build action miss the cache.
_TIDY = """\
cmake -E rm -rf .ninja_deps .ninja_log CMakeFiles/CMakeScratch CMakeFiles/CMakeTmp CMakeFiles/*.log \\
    CMakeFiles/CMakeConfigureLog.yaml CMakeFiles/*/CompilerId* CMakeFiles/*/CMakeDetermineCompilerABI_* _deps/*-subbuild
warnings_in </tmp/hbuild-said >%s
""" % WARNINGS

# A project that has no use for `--gfx` must not be configured or built again for another list. So the
# entries that CMake has called unused leave its cache, and the build puts them back from its own variable.
# CMake never says so of CMAKE_HIP_ARCHITECTURES, but gives that a type once HIP is enabled.
_FORGET_TARGETS = """\
forgotten=
for define in $HBUILD_CMAKE_TARGETS; do
    define=${define#-D}; name=${define%%=*}
    [ -z "$(used_defines /tmp/hbuild-said "$name" | grep -v CMAKE_)" ] && grep -qsxF "$name:UNINITIALIZED=${define#*=}" CMakeCache.txt || { forgotten=; break; }
    forgotten="${forgotten}s/^$name:UNINITIALIZED=.*/HBUILD_FORGOTTEN:INTERNAL=/;"
done
[ -z "$forgotten" ] || ! command -v sed >/dev/null || { sed -i "$forgotten" CMakeCache.txt; : >hbuild-no-targets; }
"""

_RESTORE_TARGETS = """\
[ ! -e hbuild-no-targets ] || {
    for define in $HBUILD_CMAKE_TARGETS; do define=${define#-D}; echo "${define%%=*}:UNINITIALIZED=${define#*=}"; done >>CMakeCache.txt
    touch -r hbuild-no-targets CMakeCache.txt
}
"""

_NOTE_UNUSED = """\
warn_of_unused "$(used_defines /tmp/hbuild-said {names})" {names} >>{file}
"""

# CMake would stop at the first file of a target that has not been built. Such files are in the build folder:
# /build/work, or `hbuild-work` under `build_inside`.
_INSTALL_WHAT_IS_BUILT = r"""find . -name cmake_install.cmake -exec sed -i -E '
    /^ *file\(INSTALL .* TYPE (EXECUTABLE|MODULE|[A-Z]+_LIBRARY|.*"\/build\/([^"]*\/hbuild-)?work\/)/ s/" TYPE [A-Z_]+ /&OPTIONAL /
' {} +
"""

_CHECK = """\
case $(ctest --show-only) in *'Total Tests: 0') echo 'the project has no tests for ctest'; exit {status}; esac
set -- ${{HBUILD_TEST_FILTER:+--tests-regex "$HBUILD_TEST_FILTER"}}
case $(ctest --show-only "$@") in *'Total Tests: 0') echo 'no test matches the filter'; exit {status}; esac
ctest --output-on-failure "$@"
""".format(status = NO_TESTS)

def _defines(ctx: Context, more: dict[str, str]) -> list[str]:
    defines = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_INSTALL_PREFIX": ctx.attr.prefix} | more
    sm = sm_of(ctx)
    if sm:
        defines["CMAKE_CUDA_ARCHITECTURES"] = ";".join(sm)

    # The last value of a variable wins. Sorting keeps the order in the BUILD file out of the key.
    return ["-D{}={}".format(name, located(ctx, value)) for name, value in defines.items() + sorted(ctx.attr.defines.items())]

def _cmake(ctx: Context) -> list:
    trees = installs(ctx.attr.deps)
    env = environment(ctx, trees)
    if gfx_of(ctx):
        env["HBUILD_CMAKE_TARGETS"] = " ".join(["-D{}={}".format(name, ";".join(gfx_of(ctx))) for name in CMAKE_GFX_VARIABLES])
    downloads = fetch_content(ctx)
    steps = out_of_tree(ctx, trees, env, downloads.inputs, downloads.wrappers)
    configure = WARNING_FUNCTIONS + (_PREFER_HIPCC if "CXX" not in ctx.attr.env else "") + _CONFIGURE
    trial = steps.trial(configure, _FINDINGS, ["--trace-expand", "--trace-redirect=/tmp/hbuild-trace"] + _defines(ctx, {}))
    ctx.actions.offer_trial(trial, ctx.attr.src.output, mirrors = ctx.attr.mirrors)

    note_unused = _NOTE_UNUSED.format(file = WARNINGS, names = define_names(ctx)) if ctx.attr.defines else ""
    tidy = _TIDY + DEFINE_FUNCTIONS + _FORGET_TARGETS + note_unused
    targets = " --target " + shell_words(ctx.attr.targets) if ctx.attr.targets else ""
    return steps.providers(
        configured = steps.configure(configure + tidy, _defines(ctx, {"CMAKE_SUPPRESS_REGENERATION": "ON"})),
        by_hand = steps.configure(configure, _defines(ctx, {})),
        build = _RESTORE_TARGETS + build_with('cmake --build . --parallel "$HBUILD_JOBS"' + targets, "CMakeFiles/rules.ninja"),
        install = (_INSTALL_WHAT_IS_BUILT if targets else "") + install_with(ctx, "cmake --install ."),
        check = _CHECK,
    )

cmake = rule(
    _cmake,
    doc = "A CMake project, unchanged. The output is its `DESTDIR` tree.",
    attrs = RECIPE_ATTRS | CONFIGURE_ATTRS | OUT_OF_TREE_ATTRS | {
        "defines": attr.string_dict(doc = 'Cache variables, as `{"NAME": "value"}` or `{"NAME:TYPE": "value"}`. They win over those that the rule sets.'),
        "mirrors": attr.string_dict(doc = "For a download of FetchContent or CPM, by its name, a URL to try before its own."),
        "targets": attr.string_list(doc = "The CMake targets to build, with all that they need. Others are not installed. By default, `all`."),
    },
)

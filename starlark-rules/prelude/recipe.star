"""What the rules for upstream's own build systems have in common."""

load("checks.star", "GPU_ATTRS", "after", "checked")
load("environment.star", "COMMAND_ATTRS", "destdir_content", "environment", "run")
load("gpus.star", "is_unsupported", "unless_unsupported")
load("products.star", "PRODUCT_ATTRS", "all_below", "may_be_folder", "products")
load("providers.star", "InstallInfo")
load("shell.star", "REFUSAL")
load("test.star", "gpu_attr")

WORK = "/build/work"

# Starts each script. Hooks and defines are arguments, so that they are never read as part of a script.
HOOK = """\
hook() { [ -z "$2" ] || /bin/sh -ec "$2" "$1"; }
trap '[ ! -e %s ] || { cat %s >&2; exit 1; }' EXIT
""" % (REFUSAL, REFUSAL)

# Whether there is more than empty folders below the folder $1.
HAS_FILES = """\
has_files() {
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -L "$path" ] || [ -f "$path" ] || { [ -d "$path" ] && has_files "$path"; }; then return 0; fi
    done
    return 1
}
"""

# `take_binaries TOP [TEST...]` copies the programs and libraries below the current folder that pass
# find's tests into TOP/bin and TOP/lib. `take_new_binaries FOLDER TOP` takes only those that this step has
# written below FOLDER: all its inputs are dated before 2002.
TAKE_BINARIES = """\
take_binaries() {
    top=$1; shift
    find . '(' -name CMakeFiles -o -name meson-private -o -name .git ')' -prune -o ! -type d "$@" -exec sh -ec '
        top=$1; shift
        for file; do
            case $file in *.a | *.so | *.so.*) folder=lib ;; *) [ -x "$file" ] && [ ! -d "$file" ] || continue; folder=bin; esac
            mkdir -p "$top/$folder"; cp -P "$file" "$top/$folder/"
        done' take "$top" {} +
}
take_new_binaries() {
    touch -t 200201010000 /tmp/hbuild-before-build
    (cd "$1"; take_binaries "$2" -newer /tmp/hbuild-before-build)
}
"""

# Where a configure step leaves its warnings, in `WORK`.
WARNINGS = "hbuild-warnings"

# A script for sed that makes each custom command in a ninja file wait for a core. The program
# is missing where no compiler is caught.
AS_JOBS = r"'s|^\( *command = \)$COMMAND$|\1/dev/hbuild-job 2>/dev/null; $COMMAND|'"

# How the usual check of a build system says that the project has no tests. Automake's tests use it too.
NO_TESTS = 77

# Of the plan it keeps sources, libraries, the vendors' programs, GPU targets, and the sign of a build for this machine.
_TRIAL = r"""set +e
(set -e
{configure}) >"$OUT/log" 2>&1
echo $? >"$OUT/status"
{findings}
{{ {plan}; }} 2>/dev/null </dev/null |
    grep -oE '(/opt/rocm|/usr/local/cuda)/bin/[[:alnum:]_+-]+|[[:alnum:]_./+-]+\.(c|cc|cpp|cxx|cu|hip)\b| -l[[:alnum:]_+-]+|\b(hipcc|nvcc)\b|=native\b|-x ?(hip|cu)\b|\b(gfx|sm_|compute_)[0-9][0-9a-f]+' |
    sort -u >"$OUT/plan"
exit 0
"""

RECIPE_ATTRS = COMMAND_ATTRS | GPU_ATTRS | PRODUCT_ATTRS | {
    "check": attr.string(doc = "A shell command for `hbuild test`, in place of `ctest`, `meson test` or `make check`."),
    "check_gpu": gpu_attr(doc = "The vendor whose GPU the check needs."),
    "data": attr.label_list(doc = "More inputs, such as a second source tree. `$(location LABEL)` stands for one's path in hooks, `defines`, `variables` and `configure_args`."),
    "post_build": attr.string(doc = "A shell command to run after building."),
    "post_install": attr.string(doc = "A shell command to run after installing."),
    "pre_build": attr.string(doc = "A shell command to run before building."),
    "pre_install": attr.string(doc = "A shell command to run before installing."),
    "prefix": attr.string(default = "/usr", doc = "The install prefix."),
    "src": attr.label(mandatory = True, doc = "The source tree. Its path is `$SRC`."),
    "subdir": attr.string(doc = "The folder in `src` that holds the project."),
    "supported_gfx": attr.string_list(doc = "The AMD targets that the project can be built for. Others are left out with a note; if none remains, the build fails."),
    "supported_sm": attr.string_list(doc = "As `supported_gfx`, for NVIDIA targets."),
}

CONFIGURE_ATTRS = {
    "post_configure": attr.string(doc = "A shell command to run after configuring."),
    "pre_configure": attr.string(doc = "A shell command to run before configuring."),
}

def project_folder(ctx: Context, source: str) -> str:
    """The folder of the project, in the source tree at `source`. It also checks `prefix`, if the rule has one."""
    prefix, subdir = getattr(ctx.attr, "prefix", "/"), ctx.attr.subdir
    if not prefix.startswith("/") or ":" in prefix or ".." in prefix.split("/"):
        fail("`prefix` must be an absolute path without `:` and `..`", hint = "such as \"/usr\" or \"/opt/rocm\"", attr = "prefix")
    if subdir.startswith("/") or ".." in subdir.split("/"):
        fail("`subdir` must be a folder inside `src`", attr = "subdir")
    return "/".join([source] + [name for name in subdir.split("/") if name not in ("", ".")])

def located(ctx: Context, text: str) -> str:
    """`text` with the path of each `$(location LABEL)` that is among the target's `data`."""
    if "$(location " not in text:
        return text
    for target in ctx.attr.data:
        in_package = target.label.removeprefix("//{}:".format(ctx.package)).removeprefix(ctx.package + "/")
        for name in [target.label, in_package, ":" + in_package]:
            text = text.replace("$(location {})".format(name), target.path)
    if "$(location " in text:
        label = text.split("$(location ")[1].split(")")[0]
        fail("`$(location {})` names nothing in `data`".format(label), hint = "add \"{}\" to `data`".format(label))
    return text

def build_hooks(ctx: Context) -> list[str]:
    hooks = [ctx.attr.pre_build, ctx.attr.post_build, ctx.attr.pre_install, ctx.attr.post_install]
    return [located(ctx, hook) for hook in hooks]

def configure_hooks(ctx: Context) -> list[str]:
    return [located(ctx, hook) for hook in [ctx.attr.pre_configure, ctx.attr.post_configure]]

def local_products(ctx: Context, source: str) -> struct:
    """The `products` of `src`, which is below the folder `source`, and of `data`, as far as they are local."""
    folders = [data.path for data in ctx.attr.data if may_be_folder(data) and ctx.actions.is_local(data.output)]
    if ctx.actions.is_local(ctx.attr.src.output):
        folders.append(source)
    return products(ctx, [all_below(folder) for folder in folders])

def check_command(ctx: Context, build: str, usual: str) -> list[str]:
    """The command of the check step. The build tree is no output, so it repeats the script `build` first."""
    script = HOOK + build + ('hook check "$3"\n' if ctx.attr.check else usual)
    return ["/bin/sh", "-ec", script, "check"] + build_hooks(ctx)[:2] + [located(ctx, ctx.attr.check)]

def before_building(ctx: Context, in_build_tree: typing.Callable) -> list[Artifact]:
    """The step that runs the `pre_build` hook in a new build folder, if there is one."""
    hook = build_hooks(ctx)[0]
    return [in_build_tree(["/bin/sh", "-ec", hook, "pre_build"])] if hook else []

def as_trial(configure: str, findings: str, plan: str) -> str:
    """The script of a trial, which never fails.

    Args:
        configure: A script. Its `status` and its `log` are left in `$OUT`.
        findings: A script that runs next, and adds the project's `options` there.
        plan: A command that prints what the build would run. The words that matter become the file `plan`.
    """
    return _TRIAL.format(configure = HOOK + configure, findings = findings, plan = plan)

def installed(ctx: Context, built: Artifact, trees: dict[Artifact, str], check: Artifact, warnings: list[Artifact] = []) -> list:
    """The providers of a recipe whose `DESTDIR` tree is `built`, and which was built with `trees`."""
    output = unless_unsupported(ctx, after(ctx, built, warnings))
    output, for_release = checked(ctx, output, destdir_content(ctx), [] if is_unsupported(ctx) else [built])
    trees = {output: ctx.attr.prefix.rstrip("/")} | trees
    return for_release + [
        DefaultInfo(output),
        InstallInfo(trees = trees),
        RunInfo(run(ctx, [ctx.name.split("/")[-1]], trees, [], env = environment(ctx, trees)), guess = True),
        TestInfo(check, gpu = ctx.attr.check_gpu, after = [output], skip_status = None if ctx.attr.check else NO_TESTS),
    ]

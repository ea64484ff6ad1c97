"""Upstream Makefile and autotools projects, which build in a writable copy of their source."""

load("environment.star", "OUT", "environment", "installs", "run")
load("gpus.star", "gencode", "gfx_of", "sm_of")
load("products.star", "forget_ninja_logs")
load("recipe.star", "CONFIGURE_ATTRS", "HAS_FILES", "HOOK", "NO_TESTS", "RECIPE_ATTRS", "TAKE_BINARIES", "WARNINGS", "WORK", "as_trial", "before_building", "build_hooks", "check_command", "configure_hooks", "installed", "local_products", "located", "project_folder")
load("revision.star", "with_revision")
load("shell.star", "shell_words")
load("warnings.star", "WARNING_FUNCTIONS")

# One folder down, so that a Makefile can write to `../build`.
_SOURCE = WORK + "/source"

_CONFIGURE = """\
autogen=$1 before=$2 after=$3; shift 3
touch -t 200101010000 /tmp/epoch
if [ -n "$autogen" ]; then hook autogen "$autogen"
elif [ -e configure ]; then :
elif [ -e autogen.sh ]; then NOCONFIGURE=1 script autogen.sh
elif [ -e configure.ac ]; then
    command -v autoreconf >/dev/null || { echo 'the toolchain has no autoreconf: add autoconf, automake and libtool to its packages' >&2; exit 127; }
    autoreconf --install
else echo "there is no configure, autogen.sh or configure.ac in $PWD: set subdir, or use the make rule" >&2; exit 1
fi
hook pre_configure "$before"
{ script configure "$@" || echo $? >/tmp/hbuild-status; } 2>&1 | tee /tmp/hbuild-said
if [ -e /tmp/hbuild-status ]; then
    [ ! -e config.log ] || sed '/^## Cache variables/q' config.log | tail -n 60
    exit "$(cat /tmp/hbuild-status)"
fi
hook post_configure "$after"
"""

# A stored tree has no times, but make decides by them. So configure lists the files that were
# patched and those that it wrote, and the build makes each lot newer than the one before. Inputs
# are dated in the year 2000.
_KEEP_TIMES = """\
cd %s
find . '(' -name autom4te.cache -o -name config.log ')' -prune -exec rm -rf {} +
find source -type f -newer unpatched -print0 | sort -z >/tmp/changed
find source -type f -newer /tmp/epoch -print0 | sort -z >/tmp/written
mv /tmp/changed /tmp/written .
warnings_in </tmp/hbuild-said >%s
""" % (WORK, WARNINGS)

# Archives and checkouts often lose the executable bit.
_SCRIPT = """\
script() { file=$1; shift; [ -x "$file" ] || chmod +x "$file"; "./$file" "$@"; }
"""

_RESTORE_TIMES = """\
(cd %s; xargs -0r touch -t 200101010000 <changed; xargs -0r touch -t 200101020000 <written)
""" % WORK

# A make that is too old to know this option ignores it in the variable.
_PARALLEL_MAKE = """\
parallel_make() {
    [ -e /dev/jobs/take ] || { make -j"$HBUILD_JOBS" "$@"; return; }
    MAKEFLAGS="$MAKEFLAGS -j$HBUILD_JOBS --jobserver-auth=7,8" make "$@" 7<>/dev/jobs/take 8<>/dev/jobs/give
}
"""

# hbuild stops the action if make gives up between the two lines that are echoed.
_BUILD = """\
command -v make >/dev/null || {{ echo 'the toolchain has no make: add it to its packages' >&2; exit 127; }}
hook pre_build "$1"
echo 'hbuild: running make'
{make} {variables} {targets}
echo 'hbuild: make has ended'
hook post_build "$2"
"""

_INSTALL = """\
hook pre_install "$3"
{install}
hook post_install "$4"
has_files "$OUT" || {{ echo 'nothing was installed in $DESTDIR: name the files to take in `outputs`, or set `take_binaries = True`' >&2; exit 1; }}
"""

_CHECK = """\
case $(make -n {variables} check 2>&1) in *'make: *** No rule to make target '?"check'."*)
    echo 'the Makefile has no check target'; exit {status}
esac
VERBOSE=1 make {variables} check
"""

_TAKE = """\
take() {
    folder=$1 pattern=$2 found=
    IFS=; for file in $pattern; do
        [ -e "$file" ] || [ -L "$file" ] || continue
        mkdir -p "$folder"; cp -RPp -- "$file" "$folder/"; found=yes
    done; unset IFS
    [ -n "$found" ] || { echo "the build made nothing that matches \\`$pattern\\` of \\`outputs\\`" >&2; exit 1; }
}
"""

_INSTALL_OR_TAKE = """\
case $(make -n {variables} install 2>&1) in
    *'make: *** No rule to make target '?"install'."*) ;;
    *) make {variables} DESTDIR="$OUT" install ;;
esac
has_files "$OUT" || take_new_binaries {work} {prefix}"""

def _environment(ctx: Context, trees: dict[Artifact, str]) -> dict[str, str]:
    """Adds the variables by which Makefiles usually take their GPU targets."""
    env = {"SRC": _SOURCE}
    gfx, sm = gfx_of(ctx), sm_of(ctx)
    if gfx:
        env |= {name: ",".join(gfx) for name in ["AMDGPU_TARGETS", "GPU_TARGETS"]}
    if sm:
        env["NVCC_GENCODE"] = " ".join(gencode(sm))
    return env | environment(ctx, trees)

def _install(ctx: Context, variables: str) -> str:
    if ctx.attr.take_binaries and not ctx.attr.install_targets and not ctx.attr.outputs:
        return TAKE_BINARIES + _INSTALL_OR_TAKE.format(prefix = shell_words([OUT + ctx.attr.prefix]), variables = variables, work = WORK)
    targets = ctx.attr.install_targets or ([] if ctx.attr.outputs else ["install"])
    lines = ['make {} DESTDIR="$OUT" {}'.format(variables, shell_words(targets))] if targets else []
    for pattern, folder in sorted(ctx.attr.outputs.items()):
        if folder.startswith("/") or ".." in folder.split("/"):
            fail("`{}` is not a folder below the prefix".format(folder), hint = "such as \"bin\" or \"lib\"", attr = "outputs")
        lines.append("take " + shell_words([OUT + ctx.attr.prefix.rstrip("/") + "/" + folder, pattern]))
    return "\n".join(lines)

def _enter(assignments: list[str]) -> list[str]:
    """The words before a command in a build folder, with which every make gets `assignments`."""
    escaped = [word.replace("\\", "\\\\").replace(" ", "\\ ").replace("\t", "\\\t").replace("$", "$$") for word in assignments]
    script = 'export MAKEFLAGS="$MAKEFLAGS"{}; exec "$@"'.format(shell_words([" -- " + " ".join(escaped)]))
    return ["/bin/sh", "-ec", script, "develop"] if assignments else []

def _build(ctx: Context, trees: dict[Artifact, str], work: list, setup: str, variables: dict[str, str], warnings: list[Artifact], configure: list[Artifact]) -> list:
    """Builds and installs the tree that the parts `work` put in place. In a build folder that lasts, `configure` does that."""
    words = ["{}={}".format(name, located(ctx, value)) for name, value in sorted((variables | ctx.attr.variables).items())]
    assignments = shell_words(words)
    script = _PARALLEL_MAKE + _BUILD.format(
        make = "parallel_make" if ctx.attr.parallel else "make -j1",
        targets = shell_words(ctx.attr.targets),
        variables = assignments,
    )
    products = local_products(ctx, WORK)
    if ctx.actions.is_local(ctx.attr.src.output):
        setup += forget_ninja_logs(WORK)
    revision = with_revision(ctx, _SOURCE, _environment(ctx, trees))
    in_build_tree = lambda args, work = work: run(
        ctx,
        args,
        trees,
        work + ctx.attr.data + products.inputs + revision.inputs,
        cwd = project_folder(ctx, _SOURCE),
        env = revision.env | products.env | {"OUT": OUT},
        jobserver = ctx.attr.parallel,
        kind = "build",
        wrappers = revision.wrappers,
        writable = [WORK],
    )
    install = _INSTALL.format(install = _install(ctx, assignments))
    output = in_build_tree(["/bin/sh", "-ec", HOOK + HAS_FILES + _TAKE + setup + script + install, "build"] + build_hooks(ctx))
    check = check_command(ctx, setup + script, _CHECK.format(status = NO_TESTS, variables = assignments))
    if not configure:
        dry_run = as_trial('hook pre_build "$1"\n', "", "make -nk {} {}".format(assignments, shell_words(ctx.attr.targets)))
        ctx.actions.offer_trial(in_build_tree(["/bin/sh", "-c", dry_run, "trial"] + build_hooks(ctx)), ctx.attr.src.output)
    unconfigured = in_build_tree(["develop"], [(_SOURCE, ctx.attr.src.output)])
    develop = DevelopInfo(unconfigured, enter = _enter(words), setup = configure + before_building(ctx, in_build_tree))
    return installed(ctx, output, trees, in_build_tree(check), warnings) + [develop]

def _make(ctx: Context) -> list:
    prefix = {"PREFIX": ctx.attr.prefix, "prefix": ctx.attr.prefix}
    return _build(ctx, installs(ctx.attr.deps), [(_SOURCE, ctx.attr.src.output)], "", prefix, [], [])

def _autotools(ctx: Context) -> list:
    trees = installs(ctx.attr.deps)
    args = ["--prefix=" + ctx.attr.prefix] + [located(ctx, arg) for arg in ctx.attr.configure_args]
    revision = with_revision(ctx, _SOURCE, _environment(ctx, trees))
    step = lambda script, env, output: run(
        ctx,
        ["/bin/sh", "-ec", WARNING_FUNCTIONS + _SCRIPT + script, "configure", ctx.attr.autogen] + configure_hooks(ctx) + args,
        trees,
        [(_SOURCE, ctx.attr.src.output), (WORK + "/unpatched", ctx.actions.write(""))] + ctx.attr.data + revision.inputs,
        cwd = project_folder(ctx, _SOURCE),
        env = revision.env | env,
        kind = "configure",
        output = output,
        probes = True,
        wrappers = revision.wrappers,
        writable = [WORK],
    )
    configure = lambda rest: step(HOOK + _CONFIGURE + rest, {}, WORK)
    ctx.actions.offer_trial(step(as_trial(_CONFIGURE, 'script configure --help >"$OUT/options"', "make -nk"), {"OUT": OUT}, OUT), ctx.attr.src.output)
    configured = configure(_KEEP_TIMES)
    warnings = [ctx.actions.warn(ctx.actions.select(configured, WARNINGS))]
    return _build(ctx, trees, [(WORK, configured)], _RESTORE_TIMES, {}, warnings, [configure("")])

_ATTRS = RECIPE_ATTRS | {
    "install_targets": attr.string_list(doc = "What to make with `DESTDIR`. By default `install`, unless there are `outputs`."),
    "outputs": attr.string_dict(doc = "For a project that cannot install: shell patterns from the project's folder, each with the folder below the prefix to copy its matches to."),
    "parallel": attr.bool(default = True, doc = "`False` for a Makefile that breaks under `-j`."),
    "take_binaries": attr.bool(doc = "Without `outputs` and `install_targets`: if the project cannot install, take the programs and libraries that it built, into `bin` and `lib`."),
    "targets": attr.string_list(doc = "What to make. By default, the Makefile's first target."),
    "variables": attr.string_dict(doc = "`NAME=value` arguments of every `make`."),
}

make = rule(
    _make,
    doc = """A Makefile project, unchanged. The output is its `DESTDIR` tree.

    `prefix` is passed as the variables `PREFIX` and `prefix`.
    """,
    attrs = _ATTRS,
)

autotools = rule(
    _autotools,
    doc = "An autotools project, unchanged. The output is its `DESTDIR` tree.",
    attrs = _ATTRS | CONFIGURE_ATTRS | {
        "autogen": attr.string(doc = "A shell command that makes `configure`, even if there is one."),
        "configure_args": attr.string_list(doc = "Arguments after `--prefix`."),
    },
)

"""What CMake and Meson have in common: one action configures a build folder, and a second builds and installs.

Many projects write beside their sources, so both actions have a private copy of those.
"""

load("environment.star", "OUT", "run")
load("recipe.star", "AS_JOBS", "HAS_FILES", "HOOK", "TAKE_BINARIES", "WARNINGS", "WORK", "as_trial", "before_building", "build_hooks", "check_command", "configure_hooks", "installed", "local_products", "project_folder")
load("revision.star", "with_revision")
load("shell.star", "shell_words")

SOURCE = "/build/source"

OUT_OF_TREE_ATTRS = {
    "build_inside": attr.bool(doc = "Build in a new folder `hbuild-work` of the project's, for one that takes `..` to be its sources."),
    "take_binaries": attr.bool(doc = "If the project installs nothing, take the programs and libraries that it built, into `bin` and `lib`."),
}

# The start of a script that configures. Its other arguments are the build system's.
ARGUMENTS = 'project="$1" before="$2" after="$3"; shift 3\n'

_CONFIGURE = """\
hook pre_configure "$before"
{{ {command} "$@" || echo $? >/tmp/hbuild-status; }} 2>&1 | tee /tmp/hbuild-said
[ ! -e /tmp/hbuild-status ] || exit "$(cat /tmp/hbuild-status)"
hook post_configure "$after"
"""

# hbuild stops the action once this ninja has given up. It tells it from one that a job starts by its status
# lines, and by how its commands start.
_BUILD = """\
hook pre_build "$1"
own_status=
if [ -e {rules} ] && command -v sed >/dev/null; then
    sed -i -e {as_jobs} -e 's|^  *command = |&unset NINJA_STATUS; |' {rules}
    own_status='[%f of %t] '
fi
([ -z "$own_status" ] || export NINJA_STATUS="$own_status"; exec {command})
hook post_build "$2"
"""

_INSTALL = """\
hook pre_install "$3"
DESTDIR="$OUT" {command}
{take}hook post_install "$4"
has_files "$OUT" || {{
    echo 'the project installed nothing: turn its install rules on in `defines`, {advice}or copy files to $OUT in `post_install`' >&2
    exit 1
}}
"""

# Some projects put their products beside their sources.
_TAKE = """\
has_files "$OUT" || {{ take_new_binaries {source} {top}; take_binaries {top}; }}
"""

_PLAN = "cat build.ninja CMakeFiles/rules.ninja"

# Lists the paths such as `../src` that a project names, and that /build lacks. They show that it needs `build_inside`.
_FIND_ABOVE = r"""grep -ohE '(^|[ ="]|-I)(\.\.|/build|/build/work/\.\.)/[[:alnum:]_.-]*[[:alnum:]_]' build.ninja "$OUT/log" 2>/dev/null | sort -u |
    while read -r path; do [ -e "/build/${path##*/}" ] || echo "$path"; done >"$OUT/above"
"""

def configure_with(command: str) -> str:
    """A script that runs `command` between the configure hooks, and leaves its messages in /tmp/hbuild-said."""
    return _CONFIGURE.format(command = command)

def build_with(command: str, rules: str) -> str:
    """A script that runs `command` between the build hooks. The file `rules` has ninja's rules, if ninja builds."""
    return _BUILD.format(as_jobs = AS_JOBS, command = command, rules = rules)

def install_with(ctx: Context, command: str) -> str:
    """A script that runs `command` between the install hooks."""
    if not ctx.attr.take_binaries:
        return _INSTALL.format(advice = "set `take_binaries = True`, ", command = command, take = "")
    take = TAKE_BINARIES + _TAKE.format(source = SOURCE, top = shell_words([OUT + ctx.attr.prefix]))
    return _INSTALL.format(advice = "", command = command, take = take)

def out_of_tree(ctx: Context, trees: dict[Artifact, str], env: dict[str, str], inputs: list = [], wrappers: dict[str, str] = {}) -> struct:
    """Functions that make the target's actions, each of which has these variables, inputs and wrappers.

    Returns:
        `configure(script, arguments)`, `trial(script, findings, arguments)`, and
        `providers(configured, by_hand, build, install, check)`. That takes the two configure steps of a
        build and of `hbuild develop`, and the scripts of the other steps.
    """
    project = project_folder(ctx, SOURCE)
    work = project + "/hbuild-work" if ctx.attr.build_inside else WORK
    revision = with_revision(ctx, SOURCE, env | {"SRC": SOURCE}, build_folder = work)
    source = [(SOURCE, ctx.attr.src.output)]
    products = local_products(ctx, SOURCE)

    def step(args: list[str], own_inputs: list, own_env: dict[str, str], **more: typing.Any) -> Artifact:
        all_inputs = own_inputs + ctx.attr.data + inputs + revision.inputs
        return run(ctx, args, trees, all_inputs, cwd = work, env = revision.env | own_env, wrappers = wrappers | revision.wrappers, writable = [SOURCE, work], **more)

    def configuring(script: str, arguments: list[str]) -> list[str]:
        return ["/bin/sh", "-ec", ARGUMENTS + script, "configure", project] + configure_hooks(ctx) + arguments

    def configure(script: str, arguments: list[str]) -> Artifact:
        return step(configuring(HOOK + script, arguments), source, {}, kind = "configure", output = "/build", probes = True)

    def trial(script: str, findings: str, arguments: list[str]) -> Artifact:
        return step(configuring(as_trial(script, findings + _FIND_ABOVE, _PLAN), arguments), source, {"OUT": OUT}, kind = "configure", probes = True)

    def providers(configured: Artifact, by_hand: Artifact, build: str, install: str, check: str) -> list:
        def building(args: list[str], folders: list = [("/build", configured)]) -> Artifact:
            return step(args, folders + products.inputs, products.env | {"OUT": OUT}, kind = "build")

        warnings = [ctx.actions.warn(ctx.actions.select(configured, work.removeprefix("/build/") + "/" + WARNINGS))]
        output = building(["/bin/sh", "-ec", HOOK + HAS_FILES + build + install, "build"] + build_hooks(ctx))
        develop = DevelopInfo(building(["develop"], source), setup = [by_hand] + before_building(ctx, building))
        return installed(ctx, output, trees, building(check_command(ctx, build, check)), warnings) + [develop]

    return struct(configure = configure, providers = providers, trial = trial)

"""An Arch Linux recipe as it stands, built by the real makepkg."""

load("amendments.star", "USED_ARGUMENTS")
load("arch.star", "as_arch")
load("checks.star", "GPU_ATTRS", "after", "gpu_check")
load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("unfinished.star", "DEVELOP_INPUTS", "ENTER", "UP_TO_BUILD")
load("environment.star", "COMMAND_ATTRS", "OUT", "PATH", "destdir_content", "environment", "installs", "run")
load("makepkg.star", "helpers")
load("pkginfo.star", "INSTALLED", "ORIGINAL", "installed_lines")
load("products.star", "PRODUCT_ATTRS", "forget_ninja_logs", "may_be_folder", "products")
load("providers.star", "InstallInfo", "provider")
load("retarget.star", "CMAKE_MESSAGES", "USED_DEFINES")
load("shell.star", "HELPERS", "shell_words")
load("warnings.star", "WARNING_FUNCTIONS")

# Files that list the packages of a recipe and of its `deps`, for the .BUILDINFO of those that use it.
_PackagesInfo = provider({"lists": list[Artifact]})

_RECIPE = "/build/recipe"
_SOURCES = "/build/sources"

# makepkg works in a folder of this one. Arch's repositories take only packages that were built here.
_BUILDDIR = "/build"

# An untouched copy of the local sources in `_RECIPE`.
_ORIGINALS = HELPERS + "/originals"

# What lies beside a PKGBUILD and is left out unless the recipe names it: hbuild's files, and what makepkg leaves.
_NO_SOURCES = [".*", "BUILD", "hbuild.lock", "hbuild.toml", "*.log", "*.tar", "*.tar.*", "*.tgz", "*.zip"]

# How the names of sources end that are used up before `build()`, so that an edit to one must start over.
_UNPACKED_OR_APPLIED = (".bz2", ".diff", ".gz", ".patch", ".tar", ".tgz", ".xz", ".zip", ".zst")

_ENV = {
    "BUILDDIR": _BUILDDIR,
    # Debian's Python would install below /usr/local.
    "DEB_PYTHON_INSTALL_LAYOUT": "deb",
    "OUT": OUT,
    "PKGDEST": OUT + "/packages",
    "SRCDEST": _SOURCES,
}

_DEBIANS_LIBRARIES = "it is built against Debian's libraries. For a package to install on Arch, use `hbuild import --distro arch`\n"

# Leaves an empty file for each source that the rule drops or replaces. Then it reads Arch's profile
# scripts, as makepkg does once it has installed the dependencies.
_SET_UP = """\
command -v makepkg >/dev/null || { echo 'the toolchain has no makepkg: use makepkg_toolchain, or add MAKEPKG to its packages' >&2; exit 127; }
for name; do rm -f "./$name"; : >"./$name"; done
append_path() { case :$PATH: in *:"$1":*) ;; *) PATH=$PATH:$1; esac; }
set +e
for script in /etc/profile.d/*.sh; do [ ! -r "$script" ] || command . "$script"; done >/dev/null 2>&1
set -e
"""

# A failed command at the top level does not stop bash, and would leave a variable empty without a word.
_DESCRIBE = """\
bash -n PKGBUILD
timeout 300 makepkg --config /build/hbuild/makepkg.conf --printsrcinfo > /tmp/info 2> /tmp/errors && status=0 || status=$?
cat /tmp/errors >&2
if grep -qiE 'No such file|not found|not resolve|unreachable|refused|not connect|Permission denied' /tmp/errors; then
    echo 'The top level of the PKGBUILD runs in the sandbox too, where it has only the toolchain and `srcs`, and no network.' >&2
    exit 1
fi
[ $status != 124 ] || echo 'The top level of the PKGBUILD was still running after 5 minutes.' >&2
[ $status = 0 ] || exit $status
{ cat /tmp/info; grep -owE '[0-9a-f]{7,40}' PKGBUILD | grep -E '[a-f]|.{12}' | sed 's/^/word = /'; } > "$OUT/SRCINFO"
"""

# The recipe was linted when it was described, which takes seconds. sed copies the log up to a last
# line of ours, since a daemon that the recipe has left behind would keep the pipe open.
# Each package is unpacked for the GPU check. Dependents see the files of all, and where two have one
# path, the first wins.
_BUILD = forget_ninja_logs(".") + WARNING_FUNCTIONS + r"""
{
    MAKEPKG_LINT_PKGBUILD=0 makepkg --config /build/hbuild/makepkg.conf --nodeps --holdver --skippgpcheck $HBUILD_CHECK || echo $? >/tmp/hbuild-status
    printf '\nhbuild: makepkg has ended\n'
} 2>&1 | LC_ALL=C stdbuf -oL sed -e '/^hbuild: makepkg has ended$/Q' -e 'w /tmp/hbuild-log'
[ ! -e /tmp/hbuild-status ] || exit "$(cat /tmp/hbuild-status)"
{ [ ! -e CMAKE_MESSAGES ] || cat CMAKE_MESSAGES; grep -a 'WARNING: ' /tmp/hbuild-log; } | warnings_in >"$OUT/warnings"

mkdir "$OUT/root" "$OUT/contents"
for package in "$PKGDEST"/*; do
    ! bsdtar -xqOf "$package" .PKGINFO | grep -q '^pkgdesc = Detached debugging symbols for ' || continue
    mkdir "$OUT/contents/${package##*/}"
    bsdtar -xf "$package" -C "$OUT/contents/${package##*/}"
    bsdtar -xkf "$package" -C "$OUT/root"
    basename "$package" .pkg.tar.zst
done >"$OUT/names"
cd "$OUT/root" && rm -f .BUILDINFO .CHANGELOG .INSTALL .MTREE .PKGINFO
""".replace("CMAKE_MESSAGES", CMAKE_MESSAGES)

_NOTE_UNUSED = """\
[ -e {used} ] || {{ echo 'the PKGBUILD configures nothing with cmake, so nothing took these `defines`:' {names} >&2; exit 1; }}
warn_of_unused "$(cat {used})" {names} >>"$OUT/warnings"
"""

_NEEDS_CONFIGURE = """\
[ -e %s ] || { echo 'the PKGBUILD calls no configure script by its path, and no `meson setup`, so nothing took `configure_args`' >&2; exit 1; }
""" % USED_ARGUMENTS

def _base_name(target: Target) -> str:
    return target.label.split("/")[-1].split(":")[-1]

def _local_products(ctx: Context, beside: list[Target]) -> struct:
    """The `products` of local sources. makepkg gives all sources one time, and recipes move them about."""
    is_local = lambda source: ctx.actions.is_local(source.output) and not source.label.endswith((".diff", ".patch", "PKGBUILD"))
    replaced = [name for name, source in zip(ctx.attr.replaced, ctx.attr.replacements) if is_local(source) and may_be_folder(source)]
    if not replaced and not [source for source in beside if is_local(source)]:
        return products(ctx, [])
    local = products(ctx, [_RECIPE + "/*"], originals = [_ORIGINALS] + [HELPERS + "/sources/" + name for name in replaced])
    originals = ctx.actions.merge([(_base_name(file), file.output) for file in beside if ctx.actions.is_local(file.output)])
    return struct(env = local.env, inputs = local.inputs + [(_ORIGINALS, originals)] if local.inputs else [])

def _recipe_text(ctx: Context) -> str:
    stand_ins = ctx.attr.drop_sources + ctx.attr.replaced
    for name in stand_ins:
        if not name or "/" in name or name in (".", "..", "PKGBUILD"):
            fail("{} is not the file name of a source".format(repr(name)), hint = "write what stands before `::`, or else the URL's last part")
    is_amended = stand_ins or ctx.attr.patches or ctx.attr.configure_args
    return ctx.actions.read(ctx.attr.src) + ("\n. {}/amendments\n".format(HELPERS) if is_amended else "")

def _makepkg(ctx: Context, system: Artifact, kind: str, script: str, trees: dict[Artifact, str], inputs: list, more_env: dict[str, str], copies: list[(str, str)] = []) -> Artifact:
    # On Arch, the compiler is GCC unless the recipe names another.
    env = {name: value for name, value in environment(ctx, trees).items() if name not in ("CC", "CXX") or name in ctx.attr.env}
    env["PATH"] = HELPERS + "/bin:" + env.get("PATH", PATH)
    env["HBUILD_CHECK"] = "--check" if ctx.attr.check else "--nocheck"

    # These win over the profile scripts.
    kept = {"LC_ALL": "C.UTF-8"} | {name: env[name] for name in ctx.attr.env if name.replace("_", "x").isalnum() and not name[0].isdigit()}
    set_up = _SET_UP + "export {}\n".format(shell_words(["{}={}".format(*pair) for pair in sorted(kept.items())]))
    return run(
        ctx,
        ["/bin/sh", "-ec", set_up + script, kind] + ctx.attr.drop_sources + ctx.attr.replaced,
        trees,
        inputs,
        system,
        copies = copies,
        cwd = _RECIPE,
        env = env | _ENV | more_env,
        generators = ["cmake"],
        kind = kind,
        wrappers = {"cmake": HELPERS + "/cmake"},
        writable = [_BUILDDIR],
    )

def _provided_for(ctx: Context) -> list[str] | None:
    """The build dependencies that the recipe may have, or None for any."""
    mapped = ctx.attr.mapped
    if mapped != None and (type(mapped) != "list" or [name for name in mapped if type(name) != "string"]):
        fail("`mapped` must be a list of strings", attr = "mapped")
    return None if mapped == None else mapped + ctx.attr.waived

def _pkgbuild(ctx: Context) -> list:
    system = as_arch(ctx, ctx.attr.toolchain.output)
    patches = [("{}/patches/{}/{}".format(HELPERS, at, _base_name(patch)), patch.output) for at, patch in enumerate(ctx.attr.patches)]
    given = [file for file in ctx.attr.srcs if _base_name(file) not in ("PKGBUILD", _base_name(ctx.attr.src))]
    recipe = helpers(ctx, [path for path, _ in patches]) + [(_RECIPE + "/PKGBUILD", ctx.actions.write(_recipe_text(ctx)))]
    place = lambda files: [(_RECIPE + "/" + _base_name(file), file.output) for file in files]

    # Without `deps` and stand-ins, so that `hbuild lock` builds none of them.
    described = _makepkg(ctx, system, "describe", _DESCRIBE, {}, recipe + place(given), {})
    given_names = [_base_name(file) for file in given] + ctx.attr.drop_sources + ctx.attr.replaced
    named = ctx.actions.pkgbuild_files(ctx.attr.src, but = given_names)
    sources = ctx.actions.pkgbuild_sources(
        described,
        check = ctx.attr.check,
        given = given_names,
        mapped = _provided_for(ctx),
        mirrors = ctx.attr.mirrors,
        provides = ctx.attr.provides,
        recipe = ctx.attr.src,
    )

    script = _BUILD + (_NEEDS_CONFIGURE if ctx.attr.configure_args else "")
    if ctx.attr.defines:
        script += DEFINE_FUNCTIONS + _NOTE_UNUSED.format(names = define_names(ctx), used = USED_DEFINES)
    trees, local = installs(ctx.attr.deps), _local_products(ctx, given + named)
    installed = ctx.actions.installed(ctx.actions.merge([("/", tree) for tree in [system] + trees.keys()]))
    lists = [file for dep in ctx.attr.deps if _PackagesInfo in dep for file in dep[_PackagesInfo].lists]
    inputs = recipe + place(given + named) + patches + local.inputs + [(_SOURCES, sources), (ORIGINAL, ctx.attr.src.output)]
    inputs += [(HELPERS + "/sources/" + name, source.output) for name, source in zip(ctx.attr.replaced, ctx.attr.replacements)]
    inputs += [("{}/{}".format(INSTALLED, at), file) for at, file in enumerate([ctx.actions.write(installed_lines(installed))] + lists)]

    # makepkg links the recipe's own files into `$srcdir`, and the rule copies each stand-in to a folder there.
    beside = [_base_name(file) for file in given + named]
    copies = [(_BUILDDIR + "/*/src/" + name, _RECIPE + "/" + name) for name in beside]
    copies += [(_BUILDDIR + "/*/src/*", HELPERS + "/sources/" + name) for name in ctx.attr.replaced]
    built = _makepkg(ctx, system, "build", script, trees, inputs, local.env, copies)

    inputs += [(path, ctx.actions.write(text)) for path, text in DEVELOP_INPUTS.items()]
    prepared = _makepkg(ctx, system, "makepkg", UP_TO_BUILD, trees, inputs, local.env, copies)
    edited = [_ORIGINALS] + [path for _, path in copies if not path.endswith(_UNPACKED_OR_APPLIED) or path.startswith(HELPERS)]
    fixed = [path for path, _ in inputs if path not in edited]

    checks = gpu_check(ctx, ctx.actions.select(built, "contents"), destdir_content(ctx), [built], packages = True)
    checks.append(ctx.actions.warn(ctx.actions.select(built, "warnings")))
    if [package for package in installed if package.kind == "apt"]:
        checks.append(ctx.actions.warn(ctx.actions.write(_DEBIANS_LIBRARIES)))
    return [
        DefaultInfo(after(ctx, ctx.actions.select(built, "packages"), checks)),
        DevelopInfo(prepared, enter = ENTER, fixed = fixed, setup = [prepared]),
        InstallInfo(trees = {after(ctx, ctx.actions.select(built, "root"), checks): ""} | trees),
        ReleaseInfo(name = ctx.name, version = ""),
        _PackagesInfo(lists = [ctx.actions.select(built, "names")] + lists),
    ]

_pkgbuild_rule = rule(
    _pkgbuild,
    attrs = COMMAND_ATTRS | GPU_ATTRS | PRODUCT_ATTRS | {
        "check": attr.bool(default = True, doc = "Whether `check()` runs."),
        "configure_args": attr.string_list(doc = "More arguments for the recipe's calls of `configure` and `meson setup`."),
        "debug": attr.bool(doc = "Turns makepkg's option `debug` on, as Arch has it, for a package of debug symbols."),
        "defines": attr.string_dict(doc = "CMake definitions, which win over the recipe's."),
        "drop_sources": attr.string_list(doc = "Sources that become empty files."),
        "mapped": attr.data(doc = "The build dependencies that `toolchain` and `deps` provide. If it is set, any other that is not `waived` stops the build."),
        "mirrors": attr.string_dict(doc = "For a source, a URL to try first. The file must still have the source's sum."),
        "packager": attr.string(doc = "Who the packages name as their packager, as in `Name <address>`."),
        "patch_dir": attr.string(doc = "The folder in `$srcdir` that `patches` apply to. By default, the one that they fit."),
        "patches": attr.label_list(doc = "Applied with `-p1` after `prepare()`."),
        "provides": attr.string_list(doc = "Names besides its own by which `hbuild import` maps other recipes to it."),
        "replaced": attr.string_list(),
        "replacements": attr.label_list(),
        "src": attr.label(mandatory = True, doc = "The PKGBUILD."),
        "srcs": attr.label_list(doc = "Files to put beside it."),
        "waived": attr.string_list(doc = "Build dependencies to do without."),
    },
)

def pkgbuild(*, name: str, src: str = "PKGBUILD", srcs: list[str] | None = None, replace_sources: dict[str, str] = {}, **more: typing.Any) -> None:
    """The packages of a PKGBUILD, built by the real makepkg.

    Args:
        src: The PKGBUILD: UTF-8, with any line ends.
        srcs: Files to put beside it, besides the local sources that it names. By default its neighbours, without hidden files, logs and archives.
        replace_sources: For a source, a file or a target to take its place.
    """
    folder = src.removeprefix(":").removeprefix("./").rpartition("/")[0]
    folder = folder + "/" if folder else ""
    if srcs == None:
        srcs = glob([folder + "*"], exclude = [folder + pattern for pattern in _NO_SOURCES])
    _pkgbuild_rule(name = name, src = src, srcs = srcs, replaced = replace_sources.keys(), replacements = replace_sources.values(), **more)

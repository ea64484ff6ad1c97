"""An Arch Linux recipe as it stands, built by the real makepkg."""

load("checks.star", "GPU_ATTRS", "after", "gpu_check")
load("cuda.star", "cuda_toolchain")
load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("environment.star", "COMMAND_ATTRS", "OUT", "PATH", "destdir_content", "environment", "installs", "run", "unique")
load("makepkg.star", "USED_DEFINES", "helpers")
load("products.star", "PRODUCT_ATTRS", "all_below", "forget_ninja_logs", "may_be_folder", "products")
load("providers.star", "InstallInfo")
load("rocm.star", "rocm_toolchain")
load("shell.star", "HELPERS")
load("toolchain.star", "apt_packages", "toolchain")

_RECIPE = "/build/recipe"
_SOURCES = "/build/sources"
_WORK = "/build/work"

# A read-only copy of the local sources in `_RECIPE`.
_ORIGINALS = HELPERS + "/originals"

# The Debian packages that makepkg needs.
MAKEPKG = """
    makepkg bash binutils bzip2 coreutils dash diffutils fakeroot file findutils git grep gzip libarchive-tools
    libc-bin mawk patch sed util-linux xz-utils zstd
""".split()

# What Arch's base-devel lets every recipe take for granted.
_BASE_DEVEL = "autoconf automake bison debianutils flex g++ libtool make pkgconf tar".split()

# What lies beside a PKGBUILD without being its source: hbuild's files, and what makepkg leaves.
_NO_SOURCES = [".*", "BUILD", "hbuild.lock", "hbuild.toml", "*.log", "*.tar", "*.tar.*", "*.tgz", "*.zip"]

# Puts stand-ins where makepkg looks for the sources that the rule drops or replaces.
_SET_UP = """\
command -v makepkg >/dev/null || { echo 'the toolchain has no makepkg: use makepkg_toolchain, or add MAKEPKG to its packages' >&2; exit 127; }
for name; do
    rm -f "./$name"
    given=/build/hbuild/sources/$name
    [ ! -d "$given" ] || [ "$(ls -A "$given" | wc -l)" != 1 ] || [ ! -f "$given"/* ] || given=$(echo "$given"/*)
    if [ -f "$given" ]; then cp "$given" "./$name"; else : > "./$name"; fi
done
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

# The recipe was linted when it was described, which takes seconds.
# Each package is unpacked for the GPU check. Dependents see the files of all, and where two have one
# path, the first wins.
_BUILD = forget_ninja_logs(".") + """\
MAKEPKG_LINT_PKGBUILD=0 makepkg --config /build/hbuild/makepkg.conf --nodeps --holdver --skippgpcheck $HBUILD_CHECK
mkdir "$OUT/root" "$OUT/contents"
for package in "$PKGDEST"/*; do
    ! bsdtar -xqOf "$package" .PKGINFO | grep -q '^pkgdesc = Detached debugging symbols for ' || continue
    mkdir "$OUT/contents/${package##*/}"
    bsdtar -xf "$package" -C "$OUT/contents/${package##*/}"
    bsdtar -xkf "$package" -C "$OUT/root"
done
cd "$OUT/root" && rm -f .BUILDINFO .CHANGELOG .INSTALL .MTREE .PKGINFO
"""

_NOTE_UNUSED = """\
[ -e {used} ] || {{ echo 'the PKGBUILD configures nothing with cmake, so nothing took these `defines`:' {names} >&2; exit 1; }}
warn_of_unused "$(cat {used})" {names} >"$OUT/warnings"
"""

def _base_name(target: Target) -> str:
    return target.label.split("/")[-1].split(":")[-1]

def _local_products(ctx: Context) -> struct:
    """The `products` of local sources. makepkg gives all sources one time, and recipes move them about."""
    is_local = lambda source: ctx.actions.is_local(source.output) and not source.label.endswith((".diff", ".patch", "PKGBUILD"))
    replaced = [name for name, source in zip(ctx.attr.replaced, ctx.attr.replacements) if is_local(source) and may_be_folder(source)]
    if not replaced and not [source for source in ctx.attr.srcs if is_local(source)]:
        return products(ctx, [])
    folders = [name.rsplit(".tar", 1)[0].removesuffix(".tgz").removesuffix(".zip") for name in replaced]
    places = [_RECIPE + "/*"] + [_WORK + "/*/src/" + all_below(folder) for folder in folders]
    return products(ctx, places, originals = [_ORIGINALS] + [HELPERS + "/sources/" + name for name in replaced])

def _pkgbuild(ctx: Context) -> list:
    text, stand_ins = ctx.actions.read(ctx.attr.src), ctx.attr.drop_sources + ctx.attr.replaced
    for name in stand_ins:
        if not name or "/" in name or name in (".", "..", "PKGBUILD"):
            fail("{} is not the file name of a source".format(repr(name)), hint = "write what stands before `::`, or else the URL's last part")
    if stand_ins or ctx.attr.patches:
        text += "\n. {}/amendments\n".format(HELPERS)

    patches = [("{}/patches/{}/{}".format(HELPERS, at, _base_name(patch)), patch.output) for at, patch in enumerate(ctx.attr.patches)]
    inputs = helpers(ctx, [path for path, _ in patches]) + patches + [(_RECIPE + "/PKGBUILD", ctx.actions.write(text))]
    inputs += [(HELPERS + "/sources/" + name, source.output) for name, source in zip(ctx.attr.replaced, ctx.attr.replacements)]
    beside = [file for file in ctx.attr.srcs if _base_name(file) not in ("PKGBUILD", _base_name(ctx.attr.src))]
    inputs += [(_RECIPE + "/" + _base_name(file), file.output) for file in beside]

    trees = installs(ctx.attr.deps)
    folders = {"BUILDDIR": _WORK, "OUT": OUT, "PKGDEST": OUT + "/packages", "SRCDEST": _SOURCES}

    def makepkg(script: str, trees: dict[Artifact, str], more: list, more_env: dict[str, str], kind: str) -> Artifact:
        # On Arch, the compiler is GCC unless the recipe names another.
        env = {name: value for name, value in environment(ctx, trees).items() if name not in ("CC", "CXX") or name in ctx.attr.env}
        env["PATH"] = HELPERS + "/bin:" + env.get("PATH", PATH)
        env["HBUILD_CHECK"] = "--check" if ctx.attr.check else "--nocheck"
        args = ["/bin/sh", "-ec", _SET_UP + script, kind] + stand_ins
        return run(
            ctx,
            args,
            trees,
            inputs + more,
            cwd = _RECIPE,
            env = env | folders | more_env,
            kind = kind,
            wrappers = {"cmake": HELPERS + "/cmake"},
            writable = [_RECIPE, _SOURCES, _WORK],
        )

    # Without `deps`, so that `hbuild lock` builds none of them.
    described = makepkg(_DESCRIBE, {}, [], {}, "describe")
    sources = ctx.actions.pkgbuild_sources(described, mirrors = ctx.attr.mirrors, provides = ctx.attr.provides)
    script = _BUILD
    if ctx.attr.defines:
        script += DEFINE_FUNCTIONS + _NOTE_UNUSED.format(names = define_names(ctx), used = USED_DEFINES)
    local = _local_products(ctx)
    more = [(_SOURCES, sources)] + local.inputs
    if local.inputs:
        more.append((_ORIGINALS, ctx.actions.merge([(_base_name(file), file.output) for file in beside if ctx.actions.is_local(file.output)])))
    built = makepkg(script, trees, more, local.env, "build")

    checks = gpu_check(ctx, ctx.actions.select(built, "contents"), destdir_content(ctx), [built], packages = True)
    if ctx.attr.defines:
        checks.append(ctx.actions.warn(ctx.actions.select(built, "warnings")))
    return [
        DefaultInfo(after(ctx, ctx.actions.select(built, "packages"), checks)),
        InstallInfo(trees = {after(ctx, ctx.actions.select(built, "root"), checks): ""} | trees),
        ReleaseInfo(name = ctx.name, version = ""),
    ]

_pkgbuild_rule = rule(
    _pkgbuild,
    attrs = COMMAND_ATTRS | GPU_ATTRS | PRODUCT_ATTRS | {
        "check": attr.bool(default = True, doc = "Whether `check()` runs."),
        "defines": attr.string_dict(doc = "CMake definitions, which win over the recipe's."),
        "drop_sources": attr.string_list(doc = "Sources that become empty files."),
        "mirrors": attr.string_dict(doc = "For a source, a URL to try first. The file must still have the source's sum."),
        "patch_dir": attr.string(doc = "The folder in `$srcdir` that `patches` apply to. By default, the one that they fit."),
        "patches": attr.label_list(doc = "Applied with `-p1` after `prepare()`."),
        "provides": attr.string_list(doc = "Names besides its own by which `hbuild import` maps other recipes to it."),
        "replaced": attr.string_list(),
        "replacements": attr.label_list(),
        "src": attr.label(mandatory = True, doc = "The PKGBUILD."),
        "srcs": attr.label_list(doc = "Its local sources."),
    },
)

def pkgbuild(*, name: str, src: str = "PKGBUILD", srcs: list[str] | None = None, replace_sources: dict[str, str] = {}, **more: typing.Any) -> None:
    """The packages of a PKGBUILD, built by the real makepkg.

    Args:
        src: The PKGBUILD: UTF-8, with any line ends.
        srcs: Local sources. By default the files beside it, without hidden files, logs and archives.
        replace_sources: For a source, a file or a target to take its place.
    """
    folder = src.removeprefix(":").removeprefix("./").rpartition("/")[0]
    folder = folder + "/" if folder else ""
    if srcs == None:
        srcs = glob([folder + "*"], exclude = [folder + pattern for pattern in _NO_SOURCES])
    _pkgbuild_rule(name = name, src = src, srcs = srcs, replaced = replace_sources.keys(), replacements = replace_sources.values(), **more)

def makepkg_toolchain(*, name: str, packages: list[str] = [], rocm: str = "", cuda: str = "") -> None:
    """A Debian system with makepkg and what Arch's base-devel has.

    Args:
        packages: More Debian packages.
        rocm: The version of ROCm to add.
        cuda: The version of CUDA to add.
    """
    packages = sorted(unique(MAKEPKG + _BASE_DEVEL + packages))
    if rocm and cuda:
        rocm_toolchain(name = name + "-rocm", version = rocm, packages = packages)
        cuda_toolchain(name = name + "-cuda", version = cuda, system = False)
        toolchain(name = name, layers = [":" + name + "-rocm", ":" + name + "-cuda"])
    elif rocm:
        rocm_toolchain(name = name, version = rocm, packages = packages)
    elif cuda:
        cuda_toolchain(name = name, version = cuda, packages = packages)
    else:
        apt_packages(name = name + "-packages", packages = packages)
        toolchain(name = name, layers = [":" + name + "-packages"])

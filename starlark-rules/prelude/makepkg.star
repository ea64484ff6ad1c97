"""What makepkg is given: Arch's settings, and the few commands that hbuild stands in for."""

load("amendments.star", "AMENDMENTS")
load("defines.star", "define_names")
load("gpus.star", "gfx_of", "sm_of")
load("pkginfo.star", "PKGINFO_FUNCTIONS")
load("retarget.star", "CMAKE_WRAPPER", "RETARGET_FUNCTIONS", "SUPPORTED_GFX")
load("shell.star", "HELPERS", "shell_words")

# What `nproc` prints. Recipes put it in compiler flags, where the real number would split the cache.
_NPROC = "16"

_CFLAGS = {
    "aarch64": "-march=armv8-a {} -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
    "x86_64": "-march=x86-64 -mtune=generic {} -fcf-protection -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
}

_COMMON_CFLAGS = "-O2 -pipe -fno-plt -fexceptions -Wp,-D_FORTIFY_SOURCE=3 -Wformat -Werror=format-security -fstack-clash-protection"

# Arch's defaults, but for `debug`.
_SETTINGS = """\
CXXFLAGS="$CFLAGS -Wp,-D_GLIBCXX_ASSERTIONS"
LDFLAGS='-Wl,-O1 -Wl,--sort-common -Wl,--as-needed -Wl,-z,relro -Wl,-z,now -Wl,-z,pack-relative-relocs'
LTOFLAGS=-flto=auto
DEBUG_CFLAGS=-g DEBUG_CXXFLAGS=-g
BUILDENV=(!distcc !color !ccache check !sign)
OPTIONS=(strip docs !libtool !staticlibs emptydirs zipman purge ${hbuild_debug} lto)
STRIP_BINARIES=--strip-all STRIP_SHARED=--strip-unneeded STRIP_STATIC=--strip-debug
MAN_DIRS=({usr{,/local}{,/share},opt/*}/{man,info})
DOC_DIRS=(usr/{,local/}{,share/}{doc,gtk-doc} opt/*/{doc,gtk-doc})
PURGE_TARGETS=(usr/{,share}/info/dir .packlist *.pod)
DBGSRCDIR=/usr/src/debug
LIB_DIRS=(lib:usr/lib lib32:usr/lib32)
COMPRESSZST=(zstd -c -z -q -10 -)
PKGEXT=.pkg.tar.zst SRCEXT=.src.tar.gz
PACMAN=true
export MAKEFLAGS=-j$HBUILD_JOBS CMAKE_BUILD_PARALLEL_LEVEL=$HBUILD_JOBS
"""

# Functions reach only the PKGBUILD's own calls, not those of the projects that it builds.
_FUNCTIONS = """\
hbuild_with_jobs() {
    local word last= words=()
    for word; do
        case $last/$word in
            -j/$hbuild_nproc | --jobs/$hbuild_nproc | --parallel/$hbuild_nproc) word=$HBUILD_JOBS ;;
            */-j$hbuild_nproc | */--jobs=$hbuild_nproc | */--parallel=$hbuild_nproc) word=${word%$hbuild_nproc}$HBUILD_JOBS ;;
        esac
        words+=("$word") last=$word
    done
    command "${words[@]}"
}
make() { hbuild_retarget , "$@"; hbuild_with_jobs make "${hbuild_words[@]}"; }
ninja() { hbuild_with_jobs ninja -j "$HBUILD_JOBS" "$@"; }
cmake() { hbuild_with_jobs /build/hbuild/cmake "$(type -P cmake || echo cmake)" "$@"; }

# `hbuild lock` looks for these files, which are not there while the recipe is described.
lint_changelog() { :; }
lint_install() { :; }
"""

# Arch's meson has a program of this name, which sets a project up for packaging.
_ARCH_MESON = """\
#!/bin/sh
exec meson setup --prefix=/usr --libdir=lib --libexecdir=lib --sbindir=bin --buildtype=plain \\
    --auto-features=enabled --wrap-mode=nodownload -Db_pie=true "$@"
"""

def _array(name: str, words: list[str]) -> str:
    return "hbuild_{}=({})\n".format(name, shell_words(words))

def helpers(ctx: Context, patches: list[str]) -> list[(str, Artifact)]:
    """The files that makepkg needs besides the recipe, with their places."""
    architecture, gfx, sm = options.architecture, gfx_of(ctx), sm_of(ctx)
    gfx_names = ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"] if gfx else []

    # A rule that names its `gpus` wants the recipe's own lists.
    winners = _array("gfx", [] if ctx.attr.gpus else gfx) + _array("sm", [] if ctx.attr.gpus else sm)
    settings = [
        "CARCH={0} CHOST={0}-{1}-linux-gnu\n".format(architecture, "pc" if architecture == "x86_64" else "unknown"),
        "CFLAGS={}\n".format(shell_words([_CFLAGS[architecture].format(_COMMON_CFLAGS)])),
        "PACKAGER={}\n".format(shell_words([ctx.attr.packager])),
        "hbuild_debug={}\n".format("debug" if ctx.attr.debug else "'!debug'"),
        _SETTINGS,
        "".join(["export {}={}\n".format(name, shell_words([value])) for name, value in sorted(ctx.attr.env.items()) if name.endswith("FLAGS")]),
        "hbuild_nproc={} hbuild_patch_dir={}\n".format(_NPROC, shell_words([ctx.attr.patch_dir])),
        _array("configure_args", ctx.attr.configure_args),
        _array("dropped", ctx.attr.drop_sources),
        _array("replaced", ctx.attr.replaced),
        _array("patches", patches),
        winners,
        _FUNCTIONS,
        PKGINFO_FUNCTIONS,
        RETARGET_FUNCTIONS,
    ]
    cmake = [
        "#!/bin/bash\n",
        winners,
        _array("gfx_defines", ["-D{}={}".format(name, ";".join(gfx)) for name in gfx_names]),
        _array("sm_defines", ["-DCMAKE_CUDA_ARCHITECTURES=" + ";".join(sm)] if sm else []),
        _array("defines", ["-D{}={}".format(name, value) for name, value in sorted(ctx.attr.defines.items())]),
        "hbuild_names=({})\n".format(define_names(ctx)),
        CMAKE_WRAPPER,
    ]
    programs = {
        "bin/arch-meson": _ARCH_MESON,
        "bin/nproc": "#!/bin/sh\necho {}\n".format(_NPROC),
        "bin/rocm-supported-gfx": SUPPORTED_GFX % " ".join(gfx),
        "cmake": "".join(cmake),
    }
    return [
        (HELPERS + "/makepkg.conf", ctx.actions.write("".join(settings))),
        (HELPERS + "/amendments", ctx.actions.write(AMENDMENTS)),
    ] + [(HELPERS + "/" + path, ctx.actions.write(text, executable = True)) for path, text in programs.items()]

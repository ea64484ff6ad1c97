"""What makepkg is given: Arch's settings, and the few commands that hbuild stands in for."""

load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("gpus.star", "gfx_of", "sm_of")
load("recipe.star", "AS_JOBS")
load("shell.star", "HELPERS", "shell_words")

# Is there once cmake has configured a project, and holds what `used_defines` said of each.
USED_DEFINES = "/tmp/hbuild-used-defines"

# What `nproc` prints. Recipes put it in compiler flags, where the real number would split the cache.
_NPROC = "16"

_CFLAGS = {
    "aarch64": "-march=armv8-a {} -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
    "x86_64": "-march=x86-64 -mtune=generic {} -fcf-protection -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
}

_COMMON_CFLAGS = "-O2 -pipe -fno-plt -fexceptions -Wp,-D_FORTIFY_SOURCE=3 -Wformat -Werror=format-security -fstack-clash-protection"

# Arch's defaults, but for `debug`, which a recipe can still turn on.
_SETTINGS = """\
CXXFLAGS="$CFLAGS -Wp,-D_GLIBCXX_ASSERTIONS"
LDFLAGS='-Wl,-O1 -Wl,--sort-common -Wl,--as-needed -Wl,-z,relro -Wl,-z,now -Wl,-z,pack-relative-relocs'
LTOFLAGS=-flto=auto
DEBUG_CFLAGS=-g DEBUG_CXXFLAGS=-g
BUILDENV=(!distcc !color !ccache check !sign)
OPTIONS=(strip docs !libtool !staticlibs emptydirs zipman purge !debug lto)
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
make() { hbuild_with_jobs make "$@"; }
ninja() { hbuild_with_jobs ninja -j "$HBUILD_JOBS" "$@"; }
cmake() { hbuild_with_jobs /build/hbuild/cmake "$(type -P cmake || echo cmake)" "$@"; }
"""

# Stands in the place of every cmake on the PATH, and gets the real one as its first argument.
# A project that CMake itself configures, for ExternalProject or FetchContent, is left as it is. Its
# call comes from below another cmake, or from within a build folder.
_CMAKE = r"""
real=$1; shift
case $1 in
    --build | --install | --workflow) HBUILD_IN_CMAKE=yes exec "$real" "$@" ;;
    -E | --open | --find-package | --system-information) exec "$real" "$@" ;;
esac
words=()
for word; do
    case $word in
        -P* | -N | --version* | --help* | --list-presets* | --check-build-system | --regenerate-during-build) exec "$real" "$@" ;;
        --no-warn-unused-cli) ;;
        *) words+=("$word") ;;
    esac
done
folder=$PWD is_nested=$HBUILD_IN_CMAKE
while folder=${folder%/*}; [[ $folder ]]; do [[ ! -e $folder/CMakeCache.txt ]] || is_nested=yes; done
[[ -z $is_nested ]] || exec "$real" "$@"

defaults=(-DCMAKE_INSTALL_LIBDIR:PATH=lib)
[[ $* =~ GPU_TARGETS|HIP_ARCHITECTURES ]] || defaults+=("${hbuild_gfx[@]}")
[[ $* =~ CUDA_ARCHITECTURES ]] || defaults+=("${hbuild_sm[@]}")
said=$(mktemp -p /tmp)
set -o pipefail
export HBUILD_IN_CMAKE=yes HBUILD_PROBES=1
{ "$real" "${defaults[@]}" "${words[@]}" "${hbuild_defines[@]}" 2>&1 >&3 3>&- | tee "$said" >&2; } 3>&1 || exit
used_defines "$said" "${hbuild_names[@]}" >>USED_DEFINES
find /build/work -path '*/CMakeFiles/rules.ninja' -exec sed -i AS_JOBS {} + 2>/dev/null || true
""".replace("AS_JOBS", AS_JOBS).replace("USED_DEFINES", USED_DEFINES)

# Arch's rocm-toolchain has a program of this name, which recipes ask for their targets.
_SUPPORTED_GFX = """\
#!/bin/bash
wanted=() unwanted=" ${*//[;,]/ } "
for target in %s; do [[ $unwanted == *" ${target%%%%:*} "* ]] || wanted+=("$target"); done
IFS=';'; echo "${wanted[*]}"
"""

# Sources keep their places in the arrays, as a recipe may use `${source[1]}`. One that is dropped, or
# replaced by a folder, becomes an empty file.
AMENDMENTS = """\
hbuild_amend() {
    local name suffix at kind found
    for name in "${hbuild_dropped[@]}" "${hbuild_replaced[@]}"; do
        found=
        for suffix in '' "${arch[@]/#/_}"; do
            local -n hbuild_list=source$suffix
            for at in "${!hbuild_list[@]}"; do
                [[ $(get_filename "${hbuild_list[at]}") == "$name" ]] || continue
                found=1 hbuild_list[at]=$name
                for kind in "${known_hash_algos[@]}"; do
                    [[ ! -v ${kind}sums$suffix ]] || printf -v "${kind}sums$suffix[at]" SKIP
                done
            done
        done
        [[ $found ]] || { error 'the rule names the source %s, which the PKGBUILD does not have' "$name"; exit 2; }
        [[ -s $startdir/$name ]] || noextract+=("$name")
    done
}
hbuild_amend

if declare -F prepare >/dev/null; then eval "hbuild_own_$(declare -f prepare)"; else hbuild_own_prepare() { :; }; fi
prepare() {
    local name folder patch
    for name in "${hbuild_replaced[@]}"; do
        [[ -s $startdir/$name ]] && continue
        folder=${name%.tar*} folder=${folder%.tgz} folder=${folder%.zip}
        rm "$name"
        cp -a "/build/hbuild/sources/$name" "$folder"
        find "$folder" -name .ninja_log -delete
    done
    hbuild_own_prepare
    for patch in "${hbuild_patches[@]}"; do
        hbuild_patch "$patch"
    done
}
hbuild_patch() {
    local folder fits=() folders=("$srcdir"/*/ "$srcdir/") flags=(--force --fuzz=0 --no-backup-if-mismatch -p1 -i "$1")
    [[ -z $hbuild_patch_dir ]] || folders=("$srcdir/$hbuild_patch_dir")
    for folder in "${folders[@]}"; do
        [[ $folder == "$srcdir/" && ${#fits[@]} != 0 ]] || ! patch --dry-run -d "$folder" "${flags[@]}" &>/dev/null || fits+=("$folder")
    done
    case ${#fits[@]} in
        1) patch -d "${fits[0]}" "${flags[@]}" ;;
        0) patch --dry-run -d "${folders[0]}" "${flags[@]}" || true
           error 'the patch %s applies to no folder of the sources' "${1##*/}"; return 1 ;;
        *) error 'the patch %s applies to several folders: name one in `patch_dir`' "${1##*/}"; return 1 ;;
    esac
}
"""

def _array(name: str, words: list[str]) -> str:
    return "hbuild_{}=({})\n".format(name, shell_words(words))

def helpers(ctx: Context, patches: list[str]) -> list[(str, Artifact)]:
    """The files that makepkg needs besides the recipe, with their places."""
    architecture, gfx, sm = options.architecture, gfx_of(ctx), sm_of(ctx)
    gfx_names = ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"] if gfx else []
    settings = [
        "CARCH={0} CHOST={0}-{1}-linux-gnu\n".format(architecture, "pc" if architecture == "x86_64" else "unknown"),
        "CFLAGS={}\n".format(shell_words([_CFLAGS[architecture].format(_COMMON_CFLAGS)])),
        _SETTINGS,
        "".join(["export {}={}\n".format(name, shell_words([value])) for name, value in sorted(ctx.attr.env.items()) if name.endswith("FLAGS")]),
        "hbuild_nproc={} hbuild_patch_dir={}\n".format(_NPROC, shell_words([ctx.attr.patch_dir])),
        _array("dropped", ctx.attr.drop_sources),
        _array("replaced", ctx.attr.replaced),
        _array("patches", patches),
        _FUNCTIONS,
    ]
    cmake = [
        "#!/bin/bash\n",
        _array("gfx", ["-D{}={}".format(name, ";".join(gfx)) for name in gfx_names]),
        _array("sm", ["-DCMAKE_CUDA_ARCHITECTURES=" + ";".join(sm)] if sm else []),
        _array("defines", ["-D{}={}".format(name, value) for name, value in sorted(ctx.attr.defines.items())]),
        "hbuild_names=({})\n".format(define_names(ctx)),
        DEFINE_FUNCTIONS,
        _CMAKE,
    ]
    return [
        (HELPERS + "/makepkg.conf", ctx.actions.write("".join(settings))),
        (HELPERS + "/cmake", ctx.actions.write("".join(cmake), executable = True)),
        (HELPERS + "/amendments", ctx.actions.write(AMENDMENTS)),
        (HELPERS + "/bin/nproc", ctx.actions.write("#!/bin/sh\necho {}\n".format(_NPROC), executable = True)),
        (HELPERS + "/bin/rocm-supported-gfx", ctx.actions.write(_SUPPORTED_GFX % " ".join(gfx), executable = True)),
    ]

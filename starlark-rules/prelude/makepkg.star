"""What makepkg is given: Arch's settings, and the few commands that hbuild stands in for."""

load("gpus.star", "gfx_of", "sm_of")
load("recipe.star", "AS_JOBS")

HELPERS = "/build/hbuild"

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
cmake() {
    case " $* " in
        *' --build '* | *' --install '* | ' -E '* | *' -P '* | *' --version '* | *' --help'*) hbuild_with_jobs cmake "$@"; return ;;
    esac
    local defaults=(-DCMAKE_INSTALL_LIBDIR:PATH=lib)
    [[ $* =~ GPU_TARGETS|HIP_ARCHITECTURES ]] || defaults+=("${hbuild_gfx[@]}")
    [[ $* =~ CUDA_ARCHITECTURES ]] || defaults+=("${hbuild_sm[@]}")
    HBUILD_PROBES=1 command cmake --no-warn-unused-cli "${defaults[@]}" "$@" "${hbuild_defines[@]}" || return
    find "$srcdir" -path '*/CMakeFiles/rules.ninja' -exec sed -i AS_JOBS {} + 2>/dev/null || true
}
""".replace("AS_JOBS", AS_JOBS)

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

def quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"

def _array(name: str, words: list[str]) -> str:
    return "hbuild_{}=({})\n".format(name, " ".join([quote(word) for word in words]))

def helpers(ctx: Context, patches: list[str]) -> list[(str, Artifact)]:
    """The files that makepkg needs besides the recipe, with their places."""
    architecture, gfx, sm = options.architecture, gfx_of(ctx), sm_of(ctx)
    gfx_names = ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"] if gfx else []
    settings = [
        "CARCH={0} CHOST={0}-{1}-linux-gnu\n".format(architecture, "pc" if architecture == "x86_64" else "unknown"),
        "CFLAGS={}\n".format(quote(_CFLAGS[architecture].format(_COMMON_CFLAGS))),
        _SETTINGS,
        "".join(["export {}={}\n".format(name, quote(value)) for name, value in sorted(ctx.attr.env.items()) if name.endswith("FLAGS")]),
        "hbuild_nproc={} hbuild_patch_dir={}\n".format(_NPROC, quote(ctx.attr.patch_dir)),
        _array("gfx", ["-D{}={}".format(name, ";".join(gfx)) for name in gfx_names]),
        _array("sm", ["-DCMAKE_CUDA_ARCHITECTURES=" + ";".join(sm)] if sm else []),
        _array("defines", ["-D{}={}".format(name, value) for name, value in sorted(ctx.attr.defines.items())]),
        _array("dropped", ctx.attr.drop_sources),
        _array("replaced", ctx.attr.replaced),
        _array("patches", patches),
        _FUNCTIONS,
    ]
    return [
        (HELPERS + "/makepkg.conf", ctx.actions.write("".join(settings))),
        (HELPERS + "/amendments", ctx.actions.write(AMENDMENTS)),
        (HELPERS + "/bin/nproc", ctx.actions.write("#!/bin/sh\necho {}\n".format(_NPROC), executable = True)),
        (HELPERS + "/bin/rocm-supported-gfx", ctx.actions.write(_SUPPORTED_GFX % " ".join(gfx), executable = True)),
    ]

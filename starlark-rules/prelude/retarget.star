"""Gives `--gfx` and `--sm` to the build systems that a PKGBUILD calls, in place of its own lists."""

load("defines.star", "DEFINE_FUNCTIONS")
load("recipe.star", "AS_JOBS")

# Is there once cmake has configured a project, and holds what `used_defines` said of each.
USED_DEFINES = "/tmp/hbuild-used-defines"

# What those calls wrote to standard error. In the log, their standard output can cut into a warning.
CMAKE_MESSAGES = "/tmp/hbuild-cmake-messages"

# `hbuild_retarget SEPARATOR WORD...` sets the array `hbuild_words` to the words, with the arrays
# `hbuild_gfx` and `hbuild_sm` in each NAME=LIST or -DNAME=LIST that is a list of GPU targets.
# SEPARATOR joins them, unless the recipe's list shows another.
RETARGET_FUNCTIONS = r"""
hbuild_is_list() { [[ $2 =~ ^[\ ,\;]*(($1)[\ ,\;]*)+$ ]]; }
hbuild_retarget() {
    local word start name list usual=$1 separator targets; shift
    hbuild_words=()
    for word; do
        targets=()
        if [[ $word =~ ^((-D)?([A-Za-z0-9_]+)(:[A-Z]+)?=)(.+)$ ]]; then
            start=${BASH_REMATCH[1]} name=${BASH_REMATCH[3]^^} list=${BASH_REMATCH[5]}
            if [[ $name =~ EXCLU|DISABLE|SKIP|UNSUPPORTED || ! $name =~ (CUDA|GPU|HIP|OFFLOAD|ROCM|TENSILE).*(ARCH|ARCHS|ARCH_BIN|ARCH_LIST|ARCHITECTURES?|TARGETS?)$ ]]; then :
            elif hbuild_is_list 'gfx[0-9a-z:+-]+' "$list"; then targets=("${hbuild_gfx[@]}")
            elif hbuild_is_list '(sm|compute)_[0-9]+[af]?' "$list"; then targets=($(sed -E 's/(\w+)-virtual/compute_\1/g; s/-real//g; s/\b[0-9]/sm_&/g' <<<"${hbuild_sm[*]}"))
            elif [[ $name != *CUDA* ]]; then ! hbuild_is_list 'all|native' "$list" || targets=("${hbuild_gfx[@]}")
            elif hbuild_is_list '[0-9]+\.[0-9][af]?(\+PTX)?' "$list"; then targets=($(sed -E 's/[0-9][af]?\b/.&/g; s/-real//g; s/-virtual/+PTX/g' <<<"${hbuild_sm[*]}"))
            elif hbuild_is_list '[0-9]{2,}[af]?(-real|-virtual)?|all|all-major|native' "$list"; then targets=("${hbuild_sm[@]}")
            fi
            # A recipe that builds once for each target has that target in a folder's name too.
            [[ $list != gfx* || "$PWD $*" != *[/_-]"$list"* ]] || targets=()
        fi
        if [[ $targets ]]; then
            [[ $list =~ [\;,] || $list =~ \  ]] && separator=$BASH_REMATCH || separator=$usual
            word=$start$(IFS=$separator; printf %s "${targets[*]}")
        fi
        hbuild_words+=("$word")
    done
}
"""

# Stands in the place of every cmake on the PATH, and gets the real one as its first argument.
# A project that CMake itself configures, for ExternalProject or FetchContent, is left as it is. Its
# call comes from below another cmake, or from within a build folder.
CMAKE_WRAPPER = DEFINE_FUNCTIONS + RETARGET_FUNCTIONS + r"""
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
[[ $* =~ GPU_TARGETS|HIP_ARCHITECTURES ]] || defaults+=("${hbuild_gfx_defines[@]}")
[[ $* =~ CUDA_ARCHITECTURES ]] || defaults+=("${hbuild_sm_defines[@]}")
hbuild_retarget ';' "${words[@]}"
said=$(mktemp -p /tmp)
set -o pipefail
export HBUILD_IN_CMAKE=yes HBUILD_PROBES=1
{ "$real" "${defaults[@]}" "${hbuild_words[@]}" "${hbuild_defines[@]}" 2>&1 >&3 3>&- | tee "$said" >&2; } 3>&1 || exit
used_defines "$said" "${hbuild_names[@]}" >>USED_DEFINES
cat "$said" >>CMAKE_MESSAGES
find /build/*/src -path '*/CMakeFiles/rules.ninja' -exec sed -i AS_JOBS {} + 2>/dev/null || true
""".replace("AS_JOBS", AS_JOBS).replace("USED_DEFINES", USED_DEFINES).replace("CMAKE_MESSAGES", CMAKE_MESSAGES)

# Arch's rocm-toolchain has a program of this name, which recipes ask for their targets.
SUPPORTED_GFX = """\
#!/bin/bash
wanted=() unwanted=" ${*//[;,]/ } "
for target in %s; do [[ $unwanted == *" ${target%%%%:*} "* ]] || wanted+=("$target"); done
IFS=';'; echo "${wanted[*]}"
"""

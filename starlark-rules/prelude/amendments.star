"""What the `pkgbuild` rule appends to a PKGBUILD: stand-ins for sources, patches and configure arguments.

The scripts read the rule's attributes from the `hbuild_` variables of makepkg.conf.
"""

# Sources keep their places in the arrays, as a recipe may use `${source[1]}`. One that is dropped, or
# replaced by a folder, becomes an empty file. `hbuild_folders` has the address of each of the latter.
_SOURCES = r"""
declare -gA hbuild_folders=()
hbuild_amend() {
    local name suffix at kind url
    for name in "${hbuild_dropped[@]}" "${hbuild_replaced[@]}"; do
        url=
        for suffix in '' "${arch[@]/#/_}"; do
            local -n hbuild_list=source$suffix
            for at in "${!hbuild_list[@]}"; do
                [[ $(get_filename "${hbuild_list[at]}") == "$name" ]] || continue
                [[ $url && $suffix != "_$CARCH" ]] || url=$(get_url "${hbuild_list[at]}")
                hbuild_list[at]=$name
                for kind in "${known_hash_algos[@]}"; do
                    [[ ! -v ${kind}sums$suffix ]] || printf -v "${kind}sums$suffix[at]" SKIP
                done
            done
        done
        [[ $url ]] || { error 'the rule names the source %s, which the PKGBUILD does not have' "$name"; exit 2; }
        hbuild_take "$name" "$url"
    done
}
hbuild_is_git() { [[ $1 == git+* || $1 == git://* ]]; }
hbuild_is_archive() { [[ $1 =~ \.(tar(\.[a-z0-9]+)?|t[bgx]z2?|zip)$ ]]; }
hbuild_take() {
    local given=/build/hbuild/sources/$1 inside
    [[ ! -d $given ]] || mapfile -td '' inside < <(find "$given" -mindepth 1 -maxdepth 1 -print0)
    # A folder with one file stands for that file, if the file can be what the source is.
    if [[ ${#inside[@]} == 1 && -f $inside ]] && ! hbuild_is_git "$2"; then
        if ! hbuild_is_archive "$1" || bsdtar -tqf "$inside" '*' &>/dev/null; then given=$inside; fi
    fi
    if [[ -f $given ]]; then
        [[ -s $startdir/$1 ]] || cp "$given" "$startdir/$1"
    else
        [[ ! -d $given ]] || hbuild_folders[$1]=$2
        noextract+=("$1")
    fi
}
hbuild_packed=("${noextract[@]}")
hbuild_amend
"""

# Puts each folder where makepkg would have put the source that it stands in for, and in that shape.
_FOLDERS = r"""
hbuild_stem() { local name=${1%.tar*}; name=${name%.t[bgx]z*}; printf %s "${name%.zip}"; }

# The top folder in the archive $1 from the address $2. A forge names it after the project and the ref.
hbuild_top_folder() {
    local url=${2%%[?#]*} project ref last before
    if [[ $url == */-/archive/* ]]; then
        hbuild_stem "${url##*/}"
    elif [[ $url =~ ^https?://[^/]+/[^/]+/([^/]+)/(archive|tar\.gz|zip)/(refs/(tags|heads)/)?(.+)$ ]]; then
        project=${BASH_REMATCH[1]} ref=$(hbuild_stem "${BASH_REMATCH[5]}")
        # GitHub ignores a file name after the ref, as in v1.2/proj-1.2.tar.gz. A ref can have a slash too.
        last=${ref##*/} before=${ref%/*}
        [[ $ref != */* ]] || [[ ${last,,} != "${project,,}"* && $last != *"${before#v}" ]] || ref=$before
        case $url in
            *://codeberg.org/* | *://gitea.* | *://forgejo.*) printf %s "$project" ;;
            *://git.sr.ht/*) printf %s "$project-$ref" ;;
            *) [[ $ref != v[0-9]* ]] || ref=${ref#v}; printf %s "$project-${ref//[\/+]/-}" ;;
        esac
    else
        hbuild_stem "$1"
    fi
}
hbuild_repository_name() { local path=${1%%[?#]*}; path=${path%/}; path=${path%.git}; path=${path##*/}; printf %s "${path,,}"; }

# A checkout does not tell which commit an empty submodule had, so only another stand-in can fill it.
hbuild_fill_submodules() {
    local key path wanted name entry
    while read -r key path; do
        [[ -z $(ls -A "$1/$path" 2>/dev/null) ]] || continue
        mkdir -p "$1/$path"
        wanted=$(hbuild_repository_name "$(git config -f "$1/.gitmodules" "${key%.path}.url")")
        for name in "${!hbuild_folders[@]}"; do
            [[ $(hbuild_repository_name "${hbuild_folders[$name]}") != "$wanted" ]] || cp -aT "/build/hbuild/sources/$name" "$1/$path"
        done
        for entry in "${source[@]}"; do
            hbuild_is_git "$(get_url "$entry")" && [[ $(hbuild_repository_name "$entry") == "$wanted" ]] || continue
            error 'the stand-in for %s lacks its submodule %s. Check that out, or add %s to `drop_sources`' "$1" "$path" "$(get_filename "$entry")"
            return 1
        done
    done < <(git config -f "$1/.gitmodules" --get-regexp '\.path$')
}
hbuild_commit() (
    local fragment=${2#*#} git=(git -C "$1" -c user.name=hbuild -c user.email=hbuild@localhost -c core.compression=0 -c gc.auto=0)
    export GIT_AUTHOR_DATE="@$SOURCE_DATE_EPOCH +0000" GIT_COMMITTER_DATE="@$SOURCE_DATE_EPOCH +0000"
    "${git[@]}" init -q -b makepkg
    "${git[@]}" add --all --force
    "${git[@]}" commit -q --allow-empty -m 'The files of the stand-in'
    fragment=${fragment%%\?*}
    [[ $fragment != tag=* ]] || "${git[@]}" tag -m "${fragment#tag=}" "${fragment#tag=}"
)
hbuild_place() {
    local name=$1 url=${hbuild_folders[$1]} folder=$1
    hbuild_is_git "$url" || folder=$(hbuild_top_folder "$name" "$url")
    rm "$name"
    cp -aT "/build/hbuild/sources/$name" "$folder"
    find "$folder" -name .ninja_log -delete
    if hbuild_is_git "$url"; then
        hbuild_fill_submodules "$folder"
        hbuild_commit "$folder" "$url"
    elif hbuild_is_archive "$name" && in_array "$name" "${hbuild_packed[@]}"; then
        bsdtar -caf "$name" "$folder"
        rm -r "$folder"
    elif [[ $folder == "$(hbuild_stem "$name")" ]] && hbuild_is_archive "$url"; then
        # The recipe may have renamed the download, whose top folder keeps upstream's name.
        url=$(hbuild_stem "${url##*/}")
        [[ -e $url ]] || ln -s "$folder" "$url"
    fi
}
"""

_PREPARE = r"""
if declare -F prepare >/dev/null; then eval "hbuild_own_$(declare -f prepare)"; else hbuild_own_prepare() { :; }; fi
prepare() {
    local hbuild_name
    for hbuild_name in "${hbuild_replaced[@]}"; do
        [[ -z ${hbuild_folders[$hbuild_name]} ]] || hbuild_place "$hbuild_name"
    done
    hbuild_own_prepare
    for hbuild_name in "${hbuild_patches[@]}"; do
        hbuild_patch "$hbuild_name"
    done
}
hbuild_patch() {
    local folder fits=() folders=("$srcdir"/*/ "$srcdir/") flags=(--force --fuzz=0 --no-backup-if-mismatch -p1 -i "$1")
    [[ -z $hbuild_patch_dir ]] || folders=("$srcdir/$hbuild_patch_dir")
    for folder in "${folders[@]}"; do
        [[ -z $hbuild_patch_dir && -L ${folder%/} ]] && continue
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

# Is there once a command has taken `configure_args`.
USED_ARGUMENTS = "/tmp/hbuild-used-arguments"

# Bash looks for a function first, even if a command's name is a path. So each word of the recipe that
# ends in /configure gets one, as soon as `$srcdir` is known.
_CONFIGURE = r"""
hbuild_configure() { : >USED_ARGUMENTS; command "$@" "${hbuild_configure_args[@]}"; }
hbuild_catch_configure() {
    local word path
    while IFS= read -r word; do
        path=$(eval "printf %s $word" 2>/dev/null) && [[ $path =~ ^[[:alnum:]_./+@-]+$ ]] || continue
        eval "$path() { hbuild_configure $path "'"$@"; }'
    done < <(grep -oE '[^[:space:];&|()<>`]*/configure[^[:space:];&|()<>`]?' "$startdir/PKGBUILD")
    meson() { if [[ $1 == setup ]]; then hbuild_configure meson "$@"; else command meson "$@"; fi; }
    arch-meson() { hbuild_configure arch-meson "$@"; }
}
for hbuild_name in prepare build; do
    [[ ${#hbuild_configure_args[@]} != 0 ]] && declare -F $hbuild_name >/dev/null || continue
    eval "hbuild_plain_$(declare -f $hbuild_name)"
    eval "$hbuild_name() { hbuild_catch_configure; hbuild_plain_$hbuild_name; }"
done
""".replace("USED_ARGUMENTS", USED_ARGUMENTS)

AMENDMENTS = _SOURCES + _FOLDERS + _PREPARE + _CONFIGURE

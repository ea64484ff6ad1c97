"""Sets a PKGBUILD's build folder up: makepkg runs until `build()` starts its build tool, and no further."""

load("products.star", "forget_ninja_logs")
load("shell.star", "HELPERS")

_SETTINGS = HELPERS + "/develop.conf"

# The variables and the folder that the build tool would have had, as a script.
_PLACE = "/tmp/hbuild-build-place"

# `hbuild_stop TOOL ARGUMENT...` ends makepkg, or the subshell that it is called in. If the recipe has no
# such tool, all of `build()` runs, and makepkg stops where it would start packaging.
_STOP = r"""
hbuild_stop() {
    [[ ! -e PLACE ]] || exit 0
    local word last= folder=. variables=
    for word in "${@:2}"; do
        case $1:$last:$word in
            *:-C:* | make:--directory:* | cmake:--build:[!-]*) folder=$word ;;
            make:*:-C?* | ninja:*:-C?*) folder=${word#-C} ;;
            make:*:[!-]*=*) word=${word//\\/\\\\}; word=${word// /\\ }; variables+=" ${word//\$/\$\$}" ;;
        esac
        last=$word
    done
    [[ -z $variables ]] || MAKEFLAGS+=" --$variables"
    [[ $# == 0 ]] || msg 'Stopped where the recipe runs: %s' "$*"
    cd "$folder" && { export -p | grep -vE '^declare -x (HBUILD_JOBS|OLDPWD|PWD|SHLVL)\b'; printf 'cd %q\n' "$PWD"; } >PLACE
    exit
}
eval "hbuild_plain_$(declare -f hbuild_with_jobs)"
hbuild_with_jobs() {
    if [[ " ${FUNCNAME[*]} " == *' run_build '* ]]; then
        case $1:$3 in
            make:* | ninja:*) hbuild_stop "$@" ;;
            */cmake:--build) hbuild_stop cmake "${@:3}" ;;
        esac
    fi
    hbuild_plain_hbuild_with_jobs "$@"
}
enter_fakeroot() { cd "$srcdir"; hbuild_stop; }
""".replace("PLACE", _PLACE)

# The text of each file that this needs, by its path.
DEVELOP_INPUTS = {_SETTINGS: ". {}/makepkg.conf\n".format(HELPERS) + _STOP}

# What a recipe does after a subshell that has been stopped may fail, and does not matter.
UP_TO_BUILD = forget_ninja_logs(".") + """\
MAKEPKG_LINT_PKGBUILD=0 makepkg --config {settings} --nodeps --holdver --skippgpcheck --nocheck || :
[ -e {place} ]
""".format(place = _PLACE, settings = _SETTINGS)

# The words before a command in that folder.
ENTER = ["/bin/bash", "-c", '. {} && exec "$@"'.format(_PLACE), "develop"]

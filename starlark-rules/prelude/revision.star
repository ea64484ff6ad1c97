"""Lets a project ask git for its version, though its source has no repository.

A script stands in for git. It answers what projects ask about their own commit from recorded facts, and
hands all else to the toolchain's git, if there is one.
"""

load("environment.star", "PATH")
load("shell.star", "HELPERS", "REFUSAL", "shell_words")

_FACTS = HELPERS + "/revision"
_STAND_IN = HELPERS + "/git"

# Last on `PATH`, so that there is a git to stand in for.
_PROGRAMS = HELPERS + "/bin"

_NO_GIT = """\
#!/bin/sh
[ "$1" != --version ] || { echo 'git version 2.39.0'; exit; }
echo 'git: command not found' >&2
exit 127
"""

# Leaves the command in `$command` and its arguments in `$@`, if that is about the source's own repository.
_CHOOSE = r"""
pass_on() { exit 125; }
[ -z "$GIT_DIR" ] || cd "${GIT_DIR%.git}." 2>/dev/null || pass_on
while :; do
    case $1 in
        -C) cd "${2:-.}" 2>/dev/null || pass_on; shift ;;
        --git-dir) cd "${2%.git}." 2>/dev/null || pass_on; shift ;;
        --git-dir=*) folder=${1#*=}; cd "${folder%.git}." 2>/dev/null || pass_on ;;
        -c | --work-tree) shift ;;
        --work-tree=* | --no-* | -P) ;;
        *) break ;;
    esac
    shift
done
here=$(pwd -P)
case $here/ in
    "$build_folder"/_deps/*) pass_on ;;
    "$source"/*) top=$source ;;
    "${build_folder:-$source}"/*) top=$build_folder ;;
    *) pass_on ;;
esac

# The project may have made a repository of its own, and a submodule's version is not recorded.
folder=$here
while [ "$folder" != "${top%/*}" ]; do
    [ ! -d "$folder/.git/objects" ] || pass_on
    folder=${folder%/*}
done
[ ! -f "$source/.gitmodules" ] || while IFS=' 	=' read -r name value; do
    case $name:$here/ in "path:$source/$value/"*) pass_on; esac
done <"$source/.gitmodules"
[ $# != 0 ] || pass_on
command=$1; shift
"""

_FUNCTIONS = r"""
die() { printf 'fatal: %s\n' "$1" >&2; exit 128; }
unknown() { die "in a build, git can tell the version of the source, but cannot do \`git $command $1\`"; }
fact() { while read -r name value; do [ "$name" != "$1" ] || printf '%s\n' "$value"; done <"$facts"; }
need_history() {
    cause=$(fact lacking)
    [ -n "$cause" ] || return 0
    printf 'the project asks git for its version, but %s\n' "$cause" | tee "$refusal" >&2
    exit 128
}
short() { printf "%.${1:-7}s" "$commit"; }
is_head() { case $1 in HEAD | @ | 'HEAD^{commit}' | HEAD^0 | "$commit" | "$(short)") ;; *) return 1; esac; }

# `when committed|authored STYLE`
when() {
    set -- $(fact "$1") "$2"
    case $3 in
        unix) printf %s "$1"; return ;;
        raw) printf %s "$1 $2"; return ;;
        short) format=%F ;;
        iso | iso8601) format='%F %T %z' ;;
        iso-strict | iso8601-strict) format=%FT%T%:z ;;
        rfc | rfc2822) format='%a, %-d %b %Y %T %z' ;;
        format:*) format=${3#*:} ;;
        format-local:*) format=${3#*:}; set -- "$1" +0000 ;;
        local) format='%a %b %-d %T %Y'; set -- "$1" +0000 ;;
        *) format='%a %b %-d %T %Y %z' ;;
    esac
    # In TZ, a zone east of Greenwich has a minus.
    offset=${2#?}
    case $2 in +*) sign=- ;; *) sign=+; esac
    TZ=UTC$sign${offset%??}:${offset#??} date -d "@$1" "+$format"
}

describe() {
    kinds=annotated digits=7 long= always= exact= suffix= wanted= unwanted=
    while [ $# != 0 ]; do
        case $1 in
            --tags) kinds='annotated light' ;;
            --long) long=yes ;;
            --always) always=yes ;;
            --exact-match | --candidates=0) exact=yes ;;
            --abbrev=*) digits=${1#*=} ;;
            --no-abbrev) digits=0 ;;
            --dirty) suffix=-dirty ;;
            --dirty=*) suffix=${1#*=} ;;
            --match) wanted="$wanted $2"; shift ;;
            --match=*) wanted="$wanted ${1#*=}" ;;
            --exclude) unwanted="$unwanted $2"; shift ;;
            --exclude=*) unwanted="$unwanted ${1#*=}" ;;
            --abbrev | --broken* | --candidates=* | --) ;;
            *) is_head "$1" || unknown "$1" ;;
        esac
        shift
    done
    need_history
    [ -n "$is_dirty" ] || suffix=
    case $digits in [1-3]) digits=4; esac
    while read -r what distance kind tag; do
        case "$what: $kinds " in tag:*" $kind "*) ;; *) continue; esac
        matches "$tag" ${wanted:-*} && ! matches "$tag" $unwanted && { [ -z "$exact" ] || [ "$distance" = 0 ]; } || continue
        [ "$digits" = 0 ] || [ "$long$distance" = 0 ] || tag=$tag-$distance-g$(short "$digits")
        printf '%s\n' "$tag$suffix"
        exit
    done <"$facts"
    [ -n "$always" ] && [ -z "$exact" ] || die 'No names found, cannot describe anything.'
    [ "$digits" != 0 ] || digits=64
    printf '%s\n' "$(short "$digits")$suffix"
}
matches() { name=$1; shift; for pattern; do case $name in $pattern) return 0; esac; done; return 1; }

rev_parse() {
    digits=64 as_name=
    for word; do case $word in --short) digits=7 ;; --short=*) digits=${word#*=} ;; --abbrev-ref* | --symbolic-full-name) as_name=HEAD; esac; done
    inside=$prefix${here#"$top"}; inside=${inside#/}
    for word; do
        case $word in
            --short* | --abbrev-ref* | --symbolic-full-name | --verify | -q | --quiet) ;;
            --is-inside-work-tree) echo true ;;
            --is-shallow-repository | --is-bare-repository | --is-inside-git-dir) echo false ;;
            --show-prefix) printf '%s\n' "${inside:+$inside/}" ;;
            --show-toplevel) [ -z "$prefix" ] || unknown "$word"; printf '%s\n' "$source" ;;
            --git-dir | --git-common-dir | --absolute-git-dir) [ -z "$prefix" ] || unknown "$word"; printf '%s\n' "$source/.git" ;;
            *) is_head "$word" || unknown "$word"; echo "${as_name:-$(short "$digits")}" ;;
        esac
    done
}

# `git log -1`, `git show -s` and `git rev-list`.
show() {
    rest=%H style= end='
' is_one= has_format= digits=7
    [ "$command" != show ] || is_one=yes
    [ "$command" != rev-list ] || has_format=yes
    while [ $# != 0 ]; do
        case $1 in
            --count) [ "$command" = rev-list ] || unknown "$1"; rest=%# is_one=yes ;;
            -1 | -n1 | --max-count=1) is_one=yes ;;
            -n) [ "$2" = 1 ] || unknown "$1 $2"; is_one=yes; shift ;;
            --format=format:* | --pretty=format:*) rest=${1#*format:} end= has_format=yes ;;
            --format=*%* | --pretty=*%*) rest=${1#*=}; rest=${rest#tformat:} has_format=yes ;;
            --date=*) style=${1#*=} ;;
            --abbrev=*) digits=${1#*=} ;;
            -s | --no-patch | --no-show-signature | --no-color | --quiet | -q | --) ;;
            .) [ "$prefix$here" = "$top" ] || unknown 'for one folder' ;;
            *) is_head "$1" || unknown "$1" ;;
        esac
        shift
    done
    [ -n "$is_one" ] && [ -n "$has_format" ] || unknown 'for more than the hash and the dates of one commit'
    text=
    while [ "${rest#*%}" != "$rest" ]; do
        text=$text${rest%%%*} rest=${rest#*%}
        case $rest in
            H*) text=$text$commit ;;
            h*) text=$text$(short "$digits") ;;
            %*) text=$text% ;;
            n*) text="$text
" ;;
            '#'*) need_history; text=$text$(fact commits) ;;
            [ac][dDiIst]*)
                need_history
                case $rest in a*) event=authored ;; *) event=committed; esac
                rest=${rest#?}
                case $rest in d*) as=$style ;; D*) as=rfc ;; i*) as=iso ;; I*) as=iso-strict ;; s*) as=short ;; *) as=unix; esac
                text=$text$(when $event "$as") ;;
            *) unknown "--format=%$rest" ;;
        esac
        rest=${rest#?}
    done
    printf %s "$text$rest$end"
}
"""

# Which files have changed is not recorded, so the top folder stands for them.
_ANSWER = r"""
set -f
commit=$(fact commit) is_dirty=
while read -r name; do [ "$name" != dirty ] || is_dirty=yes; done <"$facts"
case $commit:$command in :describe | :rev-* | :log | :show | :status | :diff*) need_history; esac
case $command in
    describe) describe "$@" ;;
    rev-parse) rev_parse "$@" ;;
    log | show | rev-list) show "$@" ;;
    status) [ -z "$is_dirty" ] || echo ' M .' ;;
    diff | diff-index | diff-files)
        case " $* " in
            *' --no-index '*) pass_on ;;
            *' --quiet '* | *' --exit-code '*) [ -z "$is_dirty" ] ;;
            *) [ -z "$is_dirty" ] || echo . ;;
        esac ;;
    tag)
        case $* in '--points-at HEAD' | --points-at | --points-at=HEAD | '--contains HEAD' | --contains) ;; *) unknown "$*"; esac
        need_history
        fact tag | while read -r distance kind tag; do [ "$distance" != 0 ] || printf '%s\n' "$tag"; done | LC_ALL=C sort ;;
    branch) [ "$*" = --show-current ] || unknown "$*" ;;
    submodule) case $1 in update | init | sync) ;; *) unknown "$1"; esac ;;
    update-index) ;;
    am | apply | clone | config | hash-object | init | ls-remote | merge-file | version | -*) pass_on ;;
    *) unknown "$*" ;;
esac
"""

_MAIN = """
real=$1; shift
(%s)
status=$?
[ $status = 125 ] || exit $status
exec "$real" "$@"
"""

def with_revision(ctx: Context, source: str, env: dict[str, str], build_folder: str = "") -> struct:
    """What an action needs so that git knows the commit of `src`, which it sees at `source`.

    Projects take their `build_folder` to be inside the checkout, so git answers there too.

    Returns:
        `inputs` to add to the action's, its `wrappers`, and the `env` to use in place of the given one.
    """

    # With or without a commit, so that a checkout and an archive of it share their compiles.
    env = env | {"PATH": env.get("PATH", PATH) + ":" + _PROGRAMS}
    revision = ctx.actions.revision(ctx.attr.src.output)
    if not revision:
        return struct(env = env, inputs = [], wrappers = {})
    facts, prefix = revision
    settings = {"build_folder": build_folder, "facts": _FACTS, "prefix": prefix, "refusal": REFUSAL, "source": source}
    start = "#!/bin/sh\n" + "".join(["{}={}\n".format(name, shell_words([value])) for name, value in settings.items()])
    inputs = [
        (_FACTS, ctx.actions.write("\n".join(facts) + "\n")),
        (_STAND_IN, ctx.actions.write(start + _FUNCTIONS + _MAIN % (_CHOOSE + _ANSWER), executable = True)),
        (_PROGRAMS + "/git", ctx.actions.write(_NO_GIT, executable = True)),
    ]

    # Many projects ask only if there is a `.git`, and some make their version file depend on these two.
    if not prefix:
        inputs.append((source + "/.git/HEAD", ctx.actions.write(facts[0].removeprefix("commit ") + "\n")))
        inputs.append((source + "/.git/index", ctx.actions.write("")))
    return struct(env = env, inputs = inputs, wrappers = {"git": _STAND_IN})

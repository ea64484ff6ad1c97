"""Has make remake the products of earlier builds that came with a local source.

All sources have one time in the sandbox, so make would take an old `a.o` beside an edited `a.c` for
fresh. Only make knows which files have a rule. So each make, however it is started, first reads a
makefile of ours. That asks a dry run of the same command what it can make, and marks those of the
files that came with the sources as out of date. In a clean tree nothing is marked.
"""

load("shell.star", "HELPERS", "shell_words")

PRODUCT_ATTRS = {
    "prebuilt": attr.string_list(doc = "Shell patterns for files of a local source that are taken as they are, though make has a rule for them. Each matches the end of a path."),
}

_MAKEFILE = HELPERS + "/products.mk"
_SCRIPT = HELPERS + "/products.sh"

# Newer than every source, patched or not, and older than all that configure or the build writes.
_STAMP = "/tmp/hbuild-after-sources"

# The empty recipe keeps a project's catch-all rule away from our files. `.EXTRA_PREREQS` adds a
# prerequisite that `$^` does not show, and reaches rules that have no other.
_MARK = """\
MAKEFILE_LIST := $(filter-out {makefile},$(MAKEFILE_LIST))
{makefile} {stamp}: ;
HBUILD_STALE := $(shell MAKELEVEL=$(MAKELEVEL) exec /bin/sh {script})
ifneq ($(filter ?,$(HBUILD_STALE)),)
$(error hbuild cannot tell which files are left from an earlier build. If none is, set prebuilt = ["*"])
else ifneq ($(HBUILD_STALE),)
ifeq ($(filter extra-prereqs,$(.FEATURES)),)
$(error a make before 4.3 cannot be told to remake $(HBUILD_STALE). Remove them, or name them in `prebuilt`)
endif
$(HBUILD_STALE): .EXTRA_PREREQS += {stamp}
endif
""".format(makefile = _MAKEFILE, script = _SCRIPT, stamp = _STAMP)

# Prints the stale targets of the make that started it, or `?` if it cannot tell. It needs only a
# shell and coreutils, but knows copies of `originals` only with find, grep and cmp.
_FIND = r"""
newline='
'
set -f
[ -z "$HBUILD_DRY_RUN" ] || exit
export HBUILD_DRY_RUN=yes LC_ALL=C
make=$(readlink "/proc/$PPID/exe") && touch -t 200101011200 "$stamp" || { echo '?'; exit; }

# The arguments of that make. It is in its folder already, so `-C` is dropped.
words=$(tr '\0\n' '\n\1' <"/proc/$PPID/cmdline") || { echo '?'; exit; }
escaped_newline=$(printf '\1') skip=program
while IFS= read -r word; do
    [ -z "$skip" ] || { skip=; continue; }
    case $word in
        # A makefile that comes through a pipe can be read only once.
        - | -f- | --*file=- | --temp-stdin=* | /dev/stdin | /dev/fd/* | /proc/*/fd/*) exit ;;
        --directory) skip=folder; continue ;;
        --directory=*) continue ;;
        --*) ;;
        -*C*)
            flags=${word%%C*}
            case $flags in *[EIOWfjlo]*) ;; *)
                [ "${word#*C}" ] || skip=folder
                [ "$flags" != - ] || continue
                word=$flags
            esac
    esac
    case $word in *"$escaped_newline"*) word=$(printf %s "$word" | tr '\1' '\n'); esac
    set -- "$@" "$word"
done <<END
$words
END

# Make expands GPATH as soon as it has read all makefiles. If it cannot, the real one will say why.
makefiles=$("$make" --eval='unexport GPATH' --eval='override GPATH = $(info hbuild: $(MAKEFILE_LIST) :)$(error enough)' "$@" 2>/dev/null </dev/null)
case $makefiles in *'hbuild: '*' :'*) ;; *) exit; esac
makefiles=${makefiles##*hbuild: }

# Make brings its makefiles up to date first, and never looks at those files again. That leaves out
# all that makes the main one. An included one is passed over, as `a.d` names what `a.o` needs too.
is_main=yes
for file in ${makefiles%% :*}; do
    [ "$is_main" ] || set -- "--old-file=$file" "$@"
    is_main=
done

# Whether the file at the absolute path $1 has the name and content of one in `originals`.
all_originals=$(list_originals 2>/dev/null)$newline
is_copy() {
    case $all_originals in *"/${1##*/}$newline"*) ;; *) return 1; esac
    printf %s "$all_originals" | grep -F "/${1##*/}" | {
        while IFS= read -r original; do ! cmp -s "$original" "$1" || exit 0; done
        exit 1
    }
}

# Prints the target $1 if its file $2 came with a local source, and dates that before its sources.
mark() {
    [ -f "$2" ] || return 0
    # A link that this build has made has the time of the source that it leads to. Sources are older than 2002.
    [ ! -L "$2" ] || [ "$(stat -c %Y -- "$2")" -lt 1009843200 ] || return 0
    [ "$2" -ot "$stamp" ] || case $all_originals in *"/${2##*/}$newline"*) ;; *) return 0; esac
    path=$(readlink -f -- "$2")
    ! is_prebuilt "$path" || return 0
    if [ "$path" -ot "$stamp" ]; then
        is_local "$path" || is_copy "$path" || return 0
    else
        # A new file is a copy that the recipe has made, unless it has been remade to the same bytes.
        ! grep -qsxF "$path" "$stamp.marked" && is_copy "$path" || return 0
    fi
    first_line=$(head -c 200 "$path" | tr -d '\0' | head -n 1)
    case $path:$first_line in
        */configure:* | */aclocal.m4:* | */Makefile.in:* | */stamp-h.in:* | *config.h.in:* | *'by autoheader'*) return 0 ;;
        # `ar` would keep the members that it is not given again.
        *':!<arch>') rm -f "$path" 2>/dev/null ;;
        *) touch -t 199901010000 "$path" 2>/dev/null ;;
    esac
    printf '%s\n' "$path" >>"$stamp.marked"
    printf 'hbuild: remaking %s, which came with the sources. To keep it, name it in `prebuilt`\n' "$2" >&2
    # What means something in a makefile becomes a wildcard.
    printf '%s\n' "$1" | tr ' :;=%()*[\\' '??????????'
}

# With --touch, only the recipes that call make are expanded, and `sh -c : RECIPE` runs nothing.
# After a restart, --always-make does not hold for makefiles.
MAKE_RESTARTS=1 "$make" --always-make --dry-run --touch --keep-going --debug=basic \
    --eval='%: override .SHELLFLAGS += :' "$@" 2>&1 </dev/null | {
    while IFS= read -r line; do
        name=${line#*"'"}; name=${name%"'."}
        case $line in
            *"Must remake target '"*")'.") mark "$name" "${name%\(*}" ;;
            *"Must remake target '"*) target=$name; mark "$name" "$name" ;;
            *"Ignoring VPATH name '"*) mark "$target" "$name" ;;
            *:[0-9]*': *** '*'  Stop.') printf '%s\n' "$line" >&2; echo '?'; exit ;;
        esac
    done
}
"""

def products(ctx: Context, places: list[str], originals: list[str] = []) -> struct:
    """What an action needs so that make remakes the products among its local sources.

    Args:
        places: Shell patterns for the paths of local files. Without any, nothing is needed.
        originals: Folders whose files count as local wherever they are copied to.

    Returns:
        `env` and `inputs`, to add to the action's.
    """
    if not places or "*" in ctx.attr.prebuilt:
        return struct(env = {}, inputs = [])
    script = "\n".join([
        "stamp=" + _STAMP,
        "list_originals() { %s; }" % ("find {} -type f".format(shell_words(originals)) if originals else ":"),
        _matcher("is_local", places),
        _matcher("is_prebuilt", ["*/" + pattern.lstrip("/") for pattern in ctx.attr.prebuilt]),
        _FIND,
    ])
    return struct(
        env = {"MAKEFILES": (_MAKEFILE + " " + ctx.attr.env.get("MAKEFILES", "")).rstrip()},
        inputs = [(_MAKEFILE, ctx.actions.write(_MARK)), (_SCRIPT, ctx.actions.write(script))],
    )

def _matcher(name: str, patterns: list[str]) -> str:
    """A shell function that tells whether its argument matches one of the patterns."""
    return "%s() { for pattern in %s; do case $1 in $pattern) return 0; esac; done; return 1; }" % (name, shell_words(patterns))

def may_be_folder(target: Target) -> bool:
    """What a path in another target's output names is not known before the build."""
    return target.is_folder or target.label.startswith("//")

def all_below(folder: str) -> str:
    """The pattern for every path in `folder`."""
    return "".join(["\\" + c if c in "*?[\\" else c for c in folder.elems()]) + "/*"

def forget_ninja_logs(folder: str) -> str:
    """A shell command after which ninja remakes all below `folder`, which is shell text, but its own build files."""
    return "! command -v find >/dev/null || find {} -name .ninja_log -exec rm {{}} +\n".format(folder)

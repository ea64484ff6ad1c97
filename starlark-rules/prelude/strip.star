"""Moves the symbols and debug information of host programs and shared libraries to a tree of their own."""

load("environment.star", "OUT", "toolchain_env")

# Only linked files for this CPU are touched, so code objects, archives and objects stay as they are.
# Embedded GPU code is in sections that are loaded, which objcopy keeps. Globs are sorted, so of two
# files with one build id the same one always gets the link.
_STRIP = """\
machine=$1 objcopy=${OBJCOPY:-objcopy} readelf=${READELF:-readelf} debug=$OUT/debug/usr/lib/debug
for tool in "$objcopy" "$readelf" od; do
    command -v "$tool" >/dev/null || { echo "the toolchain has no $tool: add binutils and coreutils to its packages" >&2; exit 127; }
done
split() {
    case $1 in *.debug | usr/lib/debug/*) return 0; esac
    case $(od -An -v -tx1 -N20 -w20 "./$1") in " 7f 45 4c 46 "*" 0"[23]" 00 $machine 00") ;; *) return 0; esac
    case $("$readelf" -SW "./$1") in *" .symtab "* | *" .debug_"*) ;; *) return 0; esac
    symbols=$debug/$1.debug
    mkdir -p "${symbols%/*}"
    "$objcopy" --only-keep-debug "./$1" "$symbols"
    chmod 644 "$symbols"
    "$objcopy" --strip-unneeded --remove-section=.gnu_debuglink --add-gnu-debuglink="$symbols" "./$1"
    notes=$("$readelf" -n "./$1")
    case $notes in *"Build ID: "[0-9a-f][0-9a-f][0-9a-f]*) ;; *) return 0; esac
    id=${notes#*Build ID: }; id=${id%%[!0-9a-f]*}; rest=${id#??}
    link=$debug/.build-id/${id%"$rest"}/$rest.debug
    mkdir -p "${link%/*}"
    [ -L "$link" ] || ln -s "../../$1.debug" "$link"
}
walk() {
    for path in "$1"* "$1".[!.]* "$1"..?*; do
        if [ -L "$path" ]; then :
        elif [ -d "$path" ]; then walk "$path/"
        elif [ -f "$path" ]; then split "$path"
        fi
    done
}
mkdir -p "$OUT/files" "$OUT/debug"
cp -RP /build/files/. "$OUT/files"
chmod -R u+w "$OUT/files"
cd "$OUT/files"
walk ''
"""

# The low byte of ELF's `e_machine`.
_MACHINES = {"aarch64": "b7", "x86_64": "3e"}

def strip(ctx: Context, root: Artifact, toolchain: Target) -> (Artifact, Artifact):
    """`root` stripped, and a tree with what was taken in /usr/lib/debug, where gdb looks by path and by build id."""
    env = toolchain_env(toolchain)
    both = ctx.actions.run(
        ["/bin/sh", "-ec", _STRIP, "strip", _MACHINES[options.architecture]],
        toolchain = toolchain.output,
        inputs = [("/build/files", root)],
        env = {name: env[name] for name in ["LD_LIBRARY_PATH", "OBJCOPY", "PATH", "READELF"] if name in env} | {"OUT": OUT},
        kind = "strip",
    )

    # The copy had to be writable, and `cp` drops set-id bits.
    return ctx.actions.copy_modes(ctx.actions.select(both, "files"), root), ctx.actions.select(both, "debug")

"""Finds the entries of `defines` that a CMake project did not read."""

load("shell.star", "shell_words")

# `used_defines LOG NAME...` prints `<NAME>` for each that CMake's messages do not list as unused.
# `warn_of_unused USED NAME...` prints a warning for each name that such output, USED, lacks.
DEFINE_FUNCTIONS = r"""
used_defines() {
    unused= is_in_list=
    while IFS= read -r line; do
        case $is_in_list:$line in
            *'Manually-specified variables were not used'*) is_in_list=yes ;;
            yes: | 'yes:    '*) unused="$unused<${line#    }>" ;;
            *) is_in_list= ;;
        esac
    done <"$1"
    shift
    for name; do case $unused in *"<$name>"*) ;; *) printf '<%s>\n' "$name"; esac; done
}
warn_of_unused() {
    used=$1; shift
    for name; do
        case $used in *"<$name>"*) ;; *) printf 'the project does not use `%s` of `defines`: correct its name, or remove it\n' "$name"; esac
    done
}
"""

def define_names(ctx: Context) -> str:
    """The names in the target's `defines`, without their types, as shell words."""
    return shell_words(sorted([name.split(":")[0] for name in ctx.attr.defines]))

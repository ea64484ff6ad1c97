"""Picks out of a log what configure, CMake and makepkg warn of. A dropped feature often shows nowhere else."""

_MOST = 20

# `warnings_in` reads a log, and prints each of its warnings once, on one line. Of CMake's it takes the
# first paragraph. What hbuild's own arguments cause is left out.
WARNING_FUNCTIONS = r"""
note_warning() {
    case $1 in *'Manually-specified variables'* | 'makepkg: Skipping '*) return 0; esac
    case $noted in *"<$1>"*) return 0; esac
    noted="$noted<$1>" count=$((count + 1))
    [ $count -gt MOST ] || printf '%s\n' "$1"
}
warnings_in() {
    noted= count=0 paragraph=
    while IFS= read -r line; do
        case ${paragraph:+open}:$line in 'open:  '*) paragraph="$paragraph ${line#  }"; continue; esac
        [ -z "$paragraph" ] || note_warning "$paragraph"
        paragraph=
        case $line in
            'CMake Warning at '* | 'CMake Warning in '* | 'CMake Warning:'*) paragraph=$line ;;
            *'configure: WARNING: '*) note_warning "configure: ${line#*configure: WARNING: }" ;;
            *meson.build:*' WARNING: '*) note_warning "${line%% WARNING: *} ${line#* WARNING: }" ;;
            '==> WARNING: '*) note_warning "makepkg: ${line#*WARNING: }" ;;
        esac
    done
    [ -z "$paragraph" ] || note_warning "$paragraph"
    [ $count -le MOST ] || echo "$((count - MOST)) more warnings are in \`hbuild log\`"
}
""".replace("MOST", str(_MOST))

"""Makes .PKGINFO and .BUILDINFO say what they would on Arch. The scripts are a part of makepkg.conf."""

load("shell.star", "HELPERS")

# The PKGBUILD as the user has it, and the list that `installed_lines` gives.
ORIGINAL = HELPERS + "/PKGBUILD"
INSTALLED = HELPERS + "/installed"

# Arch patches its makepkg to turn `libz.so` into `libz.so=1-64`, by what the package's files have or
# need. makepkg calls these functions in the package's folder.
PKGINFO_FUNCTIONS = r"""
hbuild_sonames() {
    find . -type f '(' -perm -u+x -o -name '*.so*' ')' -exec readelf -hd {} + 2>/dev/null | awk -v tag="($1)" -v name="$2" '
        $1 == "Class:" { bits = substr($2, 4) }
        $2 == tag {
            soname = substr($NF, 2, length($NF) - 2)
            if (soname == name) print name "=" name "-" bits
            else if (index(soname, name ".") == 1) print name "=" substr(soname, length(name) + 2) "-" bits
        }' | sort -u
}
eval "hbuild_own_$(declare -f write_pkginfo)"
write_pkginfo() {
    local text line field name versioned
    text=$(hbuild_own_write_pkginfo) || exit
    while IFS= read -r line; do
        field=${line%% = *} name=${line#* = }
        case $line in
            'provides = '*.so) mapfile -t versioned < <(hbuild_sonames SONAME "$name") ;;
            'depend = '*.so) mapfile -t versioned < <(hbuild_sonames NEEDED "$name") ;;
            *) printf '%s\n' "$line"; continue ;;
        esac
        [[ $versioned ]] || warning '%s has "%s", which no file of the package bears out' "$pkgname" "$line"
        write_kv_pair "$field" "${versioned[@]:-$name}"
    done <<<"$text"
}
eval "hbuild_own_$(declare -f write_buildinfo)"
write_buildinfo() {
    BUILDFILE=ORIGINAL hbuild_own_write_buildinfo
    cat INSTALLED/* | sort -u | sed 's/^/installed = /'
}
""".replace("ORIGINAL", ORIGINAL).replace("INSTALLED", INSTALLED)

def _installed_line(package: struct) -> str:
    if package.kind == "pacman":
        return "{}-{}-{}\n".format(package.name, package.version, package.file.rsplit(".pkg.tar", 1)[0].split("-")[-1])

    # pacman's versions have no hyphen but the one before the release, which is a number.
    architecture = "any" if package.file.endswith("_all.deb") else options.architecture
    return "{}-{}-1-{}\n".format(package.name, package.version.replace("-", "_"), architecture)

def installed_lines(packages: list[struct]) -> str:
    """What `ctx.actions.installed` gave, with a line such as `zlib-1:1.3.1-2-x86_64` for each."""
    return "".join([_installed_line(package) for package in packages])

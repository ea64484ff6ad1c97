#!/bin/sh
# How hbuild-0.1.0.tar.zst was made: make.sh FOLDER, where FOLDER holds the hbuild and hbuild-cache
# of that release. The archive is what its users have on their disks, so never make it with another.
#
# It holds no program, and the origin of its downloads is left out:
#   workspace/   BUILD files and their lock
#   store/       after building all of that, with its journal
#   server/      hbuild-cache's folder, after the same build
#   reader/      a store that took :file and :code from that server
#   vendor/      the downloads
#   packages/    a release in each format, and one that release.pub signed
set -eu
programs=$(realpath "$1")
archive=$(dirname "$(realpath "$0")")/hbuild-0.1.0.tar.zst
work=/tmp/hbuild-0.1.0
mkdir "$work"
server=
trap 'kill $server 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"
mkdir -p config/hbuild origin/core/note-1-1 origin/lib/usr/share workspace/recipe packages
hbuild() { env -i PATH="$PATH" XDG_CONFIG_HOME="$work/config" "$programs/hbuild" \
    --store "$work/store" --mirrors-only -C "$work/workspace" "$@"; }
sha256() { sha256sum "$1" | cut -c -64; }
commit() {
    git -C "$1" init -q
    git -C "$1" add -A
    git -C "$1" -c user.name=Tester -c user.email=tester@example.org commit -qm "$1"
    git -C "$1" rev-parse HEAD
}
echo "mirrors.origin = 'file://$work/origin'" >config/hbuild/config.toml

cd origin
echo downloaded >lib/usr/share/file.txt
tar --owner=0 --group=0 -czf lib.tar.gz lib
echo unsummed >moving.txt
mkdir -p code/usr/bin large
echo committed >code/usr/code.txt
printf '#!/bin/sh\n' >code/usr/bin/tool
chmod +x code/usr/bin/tool
code=$(commit code)
echo '*.co filter=lfs diff=lfs merge=lfs -text' >large/.gitattributes
printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 9\n' 1 >large/kernel.co
large=$(commit large)
cd core
echo 'pkgname = note' >../lib/.PKGINFO
tar --owner=0 --group=0 --zstd -cf note.pkg.tar.zst -C ../lib .PKGINFO usr
printf '%%%s%%\n%s\n\n' NAME note VERSION 1-1 FILENAME note.pkg.tar.zst \
    CSIZE "$(wc -c <note.pkg.tar.zst)" SHA256SUM "$(sha256 note.pkg.tar.zst)" >note-1-1/desc
tar -czf core.db note-1-1

cd "$work/workspace"
: >hbuild.toml
printf 'pkgbase = x\n\tsource = %s\n\tsource = %s\n' https://gone.invalid/moving.txt \
    git+https://gone.invalid/code.git >recipe/SRCINFO
cat >sources.star <<'END'
MIRRORS = {"code": "mirror://origin/code", "moving.txt": "mirror://origin/moving.txt"}

def _sources(ctx: Context) -> list:
    folder = ctx.actions.pkgbuild_sources(ctx.attr.src.output, mirrors = MIRRORS, provides = [])
    return [DefaultInfo(folder)]

sources = rule(_sources, attrs = {"src": attr.label()})
END
cat >BUILD <<END
load(":sources.star", "sources")
fetch(name = "file", urls = ["mirror://origin/lib.tar.gz"], sha256 = "$(sha256 ../origin/lib.tar.gz)")
git(name = "code", urls = ["mirror://origin/code"], commit = "$code")
git(name = "large", urls = ["mirror://origin/large"], commit = "$large")
pacman_packages(name = "arch", packages = ["note"], repositories = ["core"], server = "mirror://origin/core")
sources(name = "sources", src = "recipe")
release(name = "signed", src = ":arch", version = "1-1")
[release(name = "as-" + it, src = ":code", version = "1-1", format = it) for it in ["tar.zst", "pkg.tar.zst", "deb", "oci"]]
END
hbuild lock
hbuild vendor //... -o "$work/vendor"

cd "$work"
"$programs/hbuild-cache" serve --dir server --listen 127.0.0.1:0 >server.log 2>&1 &
server=$!
until grep -qs '^listening on' server.log; do sleep 0.1; done
remote=grpc://127.0.0.1:$(sed -n 's/^listening on .*://p' server.log)
hbuild //... --remote "$remote"
hbuild fetch :file :code --remote "$remote" --store "$work/reader"
cp -r workspace/hbuild-out/as-*/* packages
hbuild key generate "$work/release.pem" >packages/release.pub
hbuild :signed --signing-key "$work/release.pem"
cp workspace/hbuild-out/signed/* packages
kill "$server"
wait "$server"

# RocksDB's diary names this machine.
find server -name 'LOG*' -delete
rm -r workspace/hbuild-out
tar --owner=0 --group=0 --numeric-owner --sort=name -c workspace store server reader vendor packages |
    zstd -19 --long -qfo "$archive"

#!/bin/sh
# Makes the files in this folder: throwaway keys in various states, and a Release file signed by each.
set -eu
cd "$(dirname "$0")"
GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'gpgconf --kill gpg-agent; rm -r "$GNUPGHOME"' EXIT
past() { gpg --quiet --batch --yes --passphrase '' --faked-system-time '20200101T000000!' "$@"; }

printf 'Package: a\nVersion: 1\nArchitecture: all\nFilename: a.deb\nSize: 1\nSHA256: %064d\n' 0 >Packages
release=$(printf 'SHA256:\n %s %s Packages' "$(sha256sum <Packages | cut -c-64)" "$(wc -c <Packages)")

# The case, its key's lifetime, its subkey's lifetime, its algorithm and its hash.
sign() {
    past --quick-generate-key "$1" "$4" cert "$2"
    key=$(gpg --with-colons --list-keys "=$1" | awk -F: '$1 == "fpr" { print $10; exit }')
    past --quick-add-key "$key" "$4" sign "$3"
    echo "$release" | past --local-user "$key" --digest-algo "$5" --clearsign >"$1.asc"
}
sign subkey never never rsa2048 SHA256
sign sha1 never never rsa2048 SHA1
sign expired-key 1y never ed25519 SHA256
sign expired-subkey never 1y ed25519 SHA256
sign revoked-key never never ed25519 SHA256
sed 's/^:-/-/' "$GNUPGHOME/openpgp-revocs.d/$key.rev" | past --import
sign revoked-subkey never never ed25519 SHA256
printf 'key 1\nrevkey\ny\n0\n\ny\nsave\n' | past --command-fd 0 --edit-key "$key"
gpg --export >keyring.gpg

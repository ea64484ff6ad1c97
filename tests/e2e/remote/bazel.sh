#!/usr/bin/env bash
# bazel.sh BAZEL SERVER IP: builds //:x twice by each way of reaching the server, and leaves each
# build's log and outputs above the current folder. It expects namespaces of its own.
set -euo pipefail
bazel=$1 server=$2 ip=$3
prefix=${bazel%/bin/*}
# conda relocates the helper programs only in the copy that it has already extracted.
installed=$(dirname "$prefix"/share/bazel/install/*/install_base_key)
address=127.0.0.1:9092

"$ip" link set lo up
"$server" serve --dir ../cache --listen $address &>../server.log &
until grep -qs 'listening on' ../server.log; do
    kill -0 $!
    sleep 0.1
done

# Bazel's built-in module depends on others from a registry. This build needs none of their content.
mkdir -p ../modules/registry
grep -v 'repo_name = None' "$installed/embedded_tools/MODULE.bazel" | grep '^bazel_dep' |
    cut -d '"' -f 2 | while read -r module; do
    mkdir "../modules/$module"
    echo "module(name = '$module')" >"../modules/$module/MODULE.bazel"
    echo "local_path_override(module_name = '$module', path = '../modules/$module')"
done >MODULE.bazel

run() {
    "$bazel" --ignore_all_rc_files --output_user_root="$HOME/bazel-root" \
        --install_base="$installed" --server_javabase="$prefix/lib/jvm" \
        --host_jvm_args=-XX:TieredStopAtLevel=1 --digest_function="$function" "$@"
}

twice() {
    local way=$1 build
    shift
    for build in 1 2; do
        run clean
        run build //:x --registry="file://$HOME/modules/registry" --lockfile_mode=off \
            --host_platform=//:host --platforms=//:host --spawn_strategy=local \
            --remote_download_all "$@" 2>&1 | tee "../$way-$build.log" >&2
        mkdir "../$way-$build"
        cp -rL --no-preserve=mode bazel-bin/{small,large,folder} "../$way-$build"
    done
}

function=sha256
twice http --remote_cache=http://$address/http
twice sha256 --remote_cache=grpc://$address --remote_instance_name=grpc
function=blake3
twice blake3 --remote_cache=grpc://$address --remote_cache_compression
run clean --expunge

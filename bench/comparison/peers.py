"""Runs hbuild beside its peers on the same work, and prints the ratios as a Markdown table."""

import sys

import actions
import compilers
import rccl
from runner import Row, main

ROWS: dict[str, Row] = {
    "rccl-cold": rccl.cold,
    "rccl-patch": rccl.patch,
    "rccl-add": rccl.add,
    "rccl-drop": rccl.drop,
    "hits": compilers.hits,
    "cold": actions.cold,
    "cold-bazel": actions.cold_bazel,
    "remote": actions.remote,
    "noop": actions.incremental,
    "actions": actions.many_actions,
    "files": actions.many_files,
    "unpack": compilers.unpack,
}

if __name__ == "__main__":
    sys.exit(main("bench/peers", __doc__, ROWS))

//! Drives the real `hbuild-cache` binary.

//! Tests that need this machine's Debian mirror, or Debian's `docker-registry` from scripts/tool.

#![allow(dead_code, reason = "the helpers are shared with the quick tests")]

#[path = "../toolchains/archives.rs"]
mod archives;
#[path = "../toolchains/bench.rs"]
mod bench;
#[path = "../toolchains/oci/images.rs"]
mod images;
#[path = "../toolchains/oci/pull.rs"]
mod pull;
mod registry;
#[path = "../toolchains/server.rs"]
mod server;

mod debian;
mod logins;
mod pulling;

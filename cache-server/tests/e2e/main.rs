//! Drives the real `hbuild-cache` binary.

mod access;
mod chunks;
mod damage;
mod harness;
mod http;
mod lifecycle;
mod limits;
mod manual;
mod protocol;
mod quota;
mod results;
mod resumption;
mod slow;

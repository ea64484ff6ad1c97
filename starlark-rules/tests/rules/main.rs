//! Tests of analysis: real build files in, graphs and errors out.

mod errors;
mod fuzz;
mod labels;
mod language;
mod limits;
mod releases;
mod standard;
mod workspace;

use std::alloc::System;

use hbuild_starlark_rules::GuardedAllocator;

#[global_allocator]
static ALLOCATOR: GuardedAllocator<System> = GuardedAllocator(System);

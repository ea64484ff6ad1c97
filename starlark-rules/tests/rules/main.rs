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

use hbuild_starlark_rules::TripwireAllocator;

#[global_allocator]
static ALLOCATOR: TripwireAllocator<System> = TripwireAllocator(System);

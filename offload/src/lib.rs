//! Turns compiler calls into cached actions, one per GPU target.

/// The [`Interceptor`](hbuild_core::nested::Interceptor) for GCC and Clang, HIP included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compilers;

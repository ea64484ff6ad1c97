//! The sandbox on its own, with each mechanism, over a root that holds the host's shell and its libraries.

mod confinement;
mod fixture;
mod running;
mod same_world;

//! The commands that say what a build did, and why.

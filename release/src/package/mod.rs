//! Makes packages of a tree.

//! The commands that help to write and read a workspace.

//! The commands that help to write and read a workspace.

mod init;
mod lsp;
mod manual;
mod pages;
mod query;
mod tutorial;

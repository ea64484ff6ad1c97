//! Repositories' lists of their packages' files, and what a build can look for in them.

mod list;
mod need;

pub use self::list::{Archive, FileList, Listed};
pub use self::need::{Match, Need, USUAL, is_sought};

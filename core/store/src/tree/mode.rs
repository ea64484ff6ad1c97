//! The permissions of files and folders.
//!
//! The usual modes are 644 for a file, and 755 for a program or a folder. A tree records a mode only
//! where it is another, so the digest of a tree with none does not depend on this.

use serde::{Deserialize, Serialize};

/// Permission bits, with the set-id and sticky bits, that are not the usual ones.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Mode(u16);

const PLAIN: u32 = 0o644;
const EXECUTABLE: u32 = 0o755;

impl Mode {
    /// What a tree records of a file with this `st_mode`.
    pub fn of_file(bits: u32) -> Option<Self> {
        Self::of_folder(bits).filter(|mode| mode.bits() != PLAIN)
    }

    /// What a tree records of a folder with this `st_mode`.
    pub fn of_folder(bits: u32) -> Option<Self> {
        Some(Self((bits & 0o7777) as u16)).filter(|mode| mode.bits() != EXECUTABLE)
    }

    /// The bits of a file that has `recorded`.
    pub fn file_bits(recorded: Option<Self>, executable: bool) -> u32 {
        recorded.map_or(if executable { EXECUTABLE } else { PLAIN }, Self::bits)
    }

    /// The bits of a folder that has `recorded`.
    pub fn folder_bits(recorded: Option<Self>) -> u32 {
        recorded.map_or(EXECUTABLE, Self::bits)
    }

    /// The number that `chmod` takes.
    pub fn bits(self) -> u32 {
        u32::from(self.0) & 0o7777
    }
}

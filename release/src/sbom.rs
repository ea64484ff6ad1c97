//! The SPDX bill of materials of a package.

//! Fetching, unpacking, patching, apt resolution and the lock file.

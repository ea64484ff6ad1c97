//! Says where two files or folders differ.

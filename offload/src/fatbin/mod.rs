//! Finds the GPU code in a file.

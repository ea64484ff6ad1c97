//! Trims the store, and checks it.

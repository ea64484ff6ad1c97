//! The errors that users see, word for word.

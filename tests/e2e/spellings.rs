//! The forms in which editors save the files that users type.

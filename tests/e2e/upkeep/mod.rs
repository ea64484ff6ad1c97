//! The commands that look after the store and the settings.

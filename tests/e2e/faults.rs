//! Kills, damage and crowds: the next build is always right.

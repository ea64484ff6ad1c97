//! Container images, from layouts and from Debian's `docker-registry` on loopback.

mod images;
mod layouts;
mod logins;
mod pulling;
mod registry;

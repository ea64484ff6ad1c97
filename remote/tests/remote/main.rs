//! The client against real servers, and against one that misbehaves on request.

mod addresses;
mod fake;
mod hostile;
mod outages;
mod proxy;
mod runner;
mod servers;
mod transfers;

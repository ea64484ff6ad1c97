//! The client of the Remote Execution API.

//! Finding out why a call fails: the live view of a running umcp, its captures, and probes of providers.

pub mod conform;
mod entry;
pub mod export;
mod outlet;
mod protocol;
pub mod replay;
pub mod socket;
pub mod source;
mod state;
pub mod verify;
pub mod view;

pub use outlet::Outlet;

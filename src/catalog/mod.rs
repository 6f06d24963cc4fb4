//! The catalog module.

pub mod naming;

//! The net module.

//! umcp: one MCP endpoint for an agent, in front of many upstream servers.
//!
//! A call flows one way, `server` → `pipeline` → `upstream`, and imports point the same way.

pub mod admin;

pub mod catalog;

pub mod cli;

pub mod client;

pub mod config;

pub mod credentials;

pub mod demo;

pub mod net;

pub mod telemetry;

pub mod wire;

//! umcp: one MCP endpoint for an agent, in front of many upstream servers.
//!
//! A call flows one way, `server` → `pipeline` → `upstream`, and imports point the same way.

pub mod admin;
pub mod call;
pub mod catalog;
pub mod cli;
pub mod client;
pub mod config;
pub mod credentials;
pub mod debug;
pub mod demo;
pub mod gateway;
pub mod net;
pub mod pipeline;
pub mod server;
pub mod telemetry;
pub mod upstream;
pub mod wire;

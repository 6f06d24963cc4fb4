//! The protocol's bytes: JSON-RPC envelopes over borrowed buffers, SSE, `Mcp-*` headers and versions. No I/O.

pub mod json;
mod rope;

pub use rope::{Rope, Writer, encode};

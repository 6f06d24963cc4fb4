//! What is known of the agent behind a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::Sink;
use crate::wire::{Capabilities, LogLevel, Version};

#[derive(Debug, Clone)]
pub struct Agent {
    pub version: Version,
    pub capabilities: Capabilities,
    /// Its `clientInfo`.
    pub info: Option<Bytes>,
    pub log_level: Option<LogLevel>,
    /// Only a legacy agent has one.
    pub session: Option<Arc<AgentSession>>,
}

/// The part of a legacy agent's session that upstream sessions attach to.
#[derive(Debug)]
pub struct AgentSession {
    pub serial: u64,
    /// For messages that belong to no request.
    pub outbox: Sink,
    pub ended: CancellationToken,
}

impl AgentSession {
    pub fn new(outbox: Sink) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self { serial: SERIAL.fetch_add(1, Ordering::Relaxed), outbox, ended: CancellationToken::new() }
    }
}

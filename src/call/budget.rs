//! The bound on the memory that large messages take together (`server.maxBytesInFlight`).
//!
//! A reader claims room before it reads on. When there is none, one request and one result at a time may overdraw, so
//! half-read messages never wait for each other for ever, and the total stays under the budget plus two messages.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::telemetry::metrics::bytes_in_flight;

/// Room is claimed in these steps. A message smaller than one needs no claim, so it never waits.
const STEP: usize = 32 * 1024;

/// Whether a message of this size takes room.
pub fn is_claimed(bytes: usize) -> bool {
    bytes >= STEP
}

#[derive(Debug, Clone)]
pub struct Budget {
    room: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

impl Budget {
    /// Two views of one budget: for what agents send, and for what upstreams send.
    pub fn pair(bytes: usize) -> (Self, Self) {
        let room = Arc::new(Semaphore::new(bytes / STEP));
        let view = || Self { room: room.clone(), overdraft: Arc::new(Semaphore::new(1)) };
        (view(), view())
    }
}

/// The room of one message.
#[derive(Debug, Default)]
pub struct Claim {
    steps: usize,
    room: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Claim {
    pub fn covers(&self, bytes: usize) -> bool {
        bytes / STEP <= self.steps
    }

    /// Waits until the message may take `bytes` in all.
    pub async fn grow(&mut self, budget: &Budget, bytes: usize) {
        let more = (bytes / STEP).saturating_sub(self.steps);
        if more > 0 {
            Box::pin(self.take(budget, more)).await;
        }
    }

    async fn take(&mut self, budget: &Budget, steps: usize) {
        if self.overdraft.is_none() {
            tokio::select! {
                biased;
                Ok(more) = budget.room.clone().acquire_many_owned(u32::try_from(steps).unwrap_or(u32::MAX)) => {
                    match &mut self.room {
                        Some(room) => room.merge(more),
                        None => self.room = Some(more),
                    }
                }
                overdraft = budget.overdraft.clone().acquire_owned() => self.overdraft = overdraft.ok(),
            }
        }
        self.steps += steps;
        bytes_in_flight().add((steps * STEP) as i64);
    }

    /// Hands the room to the message, which gives it back when its last part is dropped.
    pub fn attach(&mut self, message: Bytes) -> Bytes {
        if self.steps == 0 {
            return message;
        }
        Bytes::from_owner(Claimed { message, _claim: std::mem::take(self) })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.steps > 0 {
            bytes_in_flight().sub((self.steps * STEP) as i64);
        }
    }
}

struct Claimed {
    message: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Claimed {
    fn as_ref(&self) -> &[u8] {
        &self.message
    }
}

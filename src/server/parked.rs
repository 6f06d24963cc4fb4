//! Calls that wait for a modern agent to come back with answers.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::replies::Running;
use crate::call::{CallError, Question};

const MAX_PARKED: usize = 4096;

pub struct Parked {
    pub running: Running,
    pub questions: Vec<Question>,
    pub rounds: usize,
}

struct Place {
    call: Arc<Mutex<Option<Parked>>>,
    _keeper: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Parking(Arc<Mutex<(u64, HashMap<u64, Place>)>>);

impl Parking {
    /// Keeps the call going for `life`, and then cancels it. Returns its number, which is good once.
    pub fn put(&self, parked: Parked, life: Duration) -> Result<u64, CallError> {
        let mut table = self.0.lock();
        let (count, places) = &mut *table;
        if places.len() >= MAX_PARKED {
            let why =
                format!("{MAX_PARKED} calls are waiting for answers, the limit, so this one was cancelled");
            return Err(CallError::Unanswered(why));
        }
        *count += 1;
        let (number, call, all) = (*count, Arc::new(Mutex::new(Some(parked))), self.0.clone());
        let kept = call.clone();
        let keeper = tokio::spawn(async move {
            let drive = poll_fn(|cx| {
                kept.lock().iter_mut().for_each(|parked| parked.running.drive(cx));
                Poll::<()>::Pending
            });
            let _ = timeout(life, drive).await;
            let expired = all.lock().1.remove(&number);
            drop(expired);
        });
        places.insert(number, Place { call, _keeper: AbortOnDropHandle::new(keeper) });
        Ok(number)
    }

    pub fn take(&self, number: u64) -> Option<Parked> {
        let place = self.0.lock().1.remove(&number)?;
        place.call.lock().take()
    }
}

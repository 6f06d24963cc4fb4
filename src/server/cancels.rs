//! The requests of one agent that `notifications/cancelled` can end.

use std::collections::HashMap;
use std::future::{Pending, pending};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;

use crate::wire::{Object, canonical};

#[derive(Default)]
pub struct Cancels(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the id's text. A careless agent may use one id twice, so each entry has a number as well.
    running: HashMap<Bytes, (u64, AbortHandle)>,
    count: u64,
}

/// A request's entry in the table.
pub struct Cancellable {
    pub cancelled: Abortable<Pending<()>>,
    table: Arc<Cancels>,
    id: Bytes,
    number: u64,
}

fn key(id: &Bytes) -> Bytes {
    if id.contains(&b'\\') { canonical(id).into() } else { id.clone() }
}

impl Cancels {
    pub fn register(self: &Arc<Self>, id: &Bytes) -> Cancellable {
        let ((handle, registration), mut state, id) = (AbortHandle::new_pair(), self.0.lock(), key(id));
        state.count += 1;
        let number = state.count;
        state.running.insert(id.clone(), (number, handle));
        Cancellable { cancelled: Abortable::new(pending(), registration), table: self.clone(), id, number }
    }

    /// Takes the `params` of the notification.
    pub fn cancel(&self, params: &Object) {
        if let Some((_, handle)) =
            params.get("requestId").and_then(|id| self.0.lock().running.remove(&key(id)))
        {
            handle.abort();
        }
    }

    pub fn cancel_all(&self) {
        self.0.lock().running.drain().for_each(|(_, (_, handle))| handle.abort());
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        let mut state = self.table.0.lock();
        if state.running.get(&self.id).is_some_and(|(number, _)| *number == self.number) {
            state.running.remove(&self.id);
        }
    }
}

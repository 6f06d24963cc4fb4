//! Lets a live viewer listen to events of every level, whatever the log's own level is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::Level;

/// The events that may wait for one listener; it loses those beyond.
pub const BACKLOG: usize = 4096;

static ACTIVE: AtomicBool = AtomicBool::new(false);
static OUTLETS: RwLock<Vec<Outlet>> = RwLock::new(Vec::new());

struct Outlet {
    records: mpsc::Sender<Record>,
    lost: Arc<AtomicU64>,
}

/// One event, as the log spells it: a JSON object and a newline.
#[derive(Clone, Debug)]
pub struct Record {
    pub level: Level,
    pub line: Bytes,
}

/// Receives events until it is dropped.
pub struct Listener {
    records: mpsc::Receiver<Record>,
    lost: Arc<AtomicU64>,
}

/// Whether anyone listens.
#[inline]
pub fn active() -> bool {
    ACTIVE.load(Ordering::Relaxed)
}

pub fn listen() -> Listener {
    let (sender, records) = mpsc::channel(BACKLOG);
    let lost = Arc::<AtomicU64>::default();
    change(|outlets| outlets.push(Outlet { records: sender, lost: Arc::clone(&lost) }));
    Listener { records, lost }
}

fn change(edit: impl FnOnce(&mut Vec<Outlet>)) {
    let mut outlets = OUTLETS.write();
    edit(&mut outlets);
    ACTIVE.store(!outlets.is_empty(), Ordering::Relaxed);
    drop(outlets);
    tracing::callsite::rebuild_interest_cache();
}

pub(super) fn offer(level: Level, line: &[u8]) {
    let record = Record { level, line: Bytes::copy_from_slice(line) };
    for outlet in OUTLETS.read().iter() {
        if outlet.records.try_send(record.clone()).is_err() {
            outlet.lost.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Listener {
    /// Waits for the next event. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Record {
        self.records.recv().await.expect("an outlet stays until its listener is dropped")
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<Record> {
        self.records.try_recv().ok()
    }

    /// How many events this listener was too slow for since it last asked.
    pub fn take_lost(&self) -> u64 {
        self.lost.swap(0, Ordering::Relaxed)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        change(|outlets| outlets.retain(|outlet| !Arc::ptr_eq(&outlet.lost, &self.lost)));
    }
}

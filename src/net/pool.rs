//! A provider's open connections, and the task that closes those no longer needed.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::http1::Http1;
use super::http2::Http2;
use super::tls::Tls;

/// Idle HTTP/1.1 connections per provider. Beyond it, the one idle longest is closed.
const MAX_IDLE: usize = 256;
/// An HTTP/2 server says which requests it did not take when it closes, so these can be kept longer.
const HTTP2_IDLE: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub enum Connection {
    Http1(Box<Http1>),
    Http2(Arc<Http2>),
}

/// What a connection is good for.
pub struct Key {
    pub origin: Arc<str>,
    /// Of the TLS settings that it was made with.
    pub generation: u64,
}

pub struct Pool {
    pub tls: Tls,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With the time until which each may be used; the most recent last.
    idle: VecDeque<(Box<Http1>, Instant)>,
    shared: Vec<(Arc<Http2>, Instant)>,
    sweeping: bool,
}

impl Pool {
    pub fn new(tls: Tls) -> Self {
        Self { tls, state: Mutex::default() }
    }

    pub fn take(&self, origin: &str) -> Option<Connection> {
        let (now, generation) = (Instant::now(), self.tls.generation());
        let fits = |key: &Key| key.generation == generation && *key.origin == *origin;
        let mut state = self.state.lock();
        for (shared, until) in &mut state.shared {
            if now < *until && fits(&shared.key) && !shared.is_closing() && shared.has_room() {
                *until = now + HTTP2_IDLE;
                return Some(Connection::Http2(shared.clone()));
            }
        }
        let newest = state.idle.iter().rposition(|(idle, until)| now < *until && fits(&idle.key))?;
        state.idle.remove(newest).map(|(idle, _)| Connection::Http1(idle))
    }

    /// Keeps an HTTP/1.1 connection whose exchange is over, or a new HTTP/2 connection.
    pub fn keep(self: &Arc<Self>, connection: Connection) {
        let now = Instant::now();
        let mut state = self.state.lock();
        match connection {
            Connection::Http1(idle) => {
                let until = now + idle.idle;
                state.idle.push_back((idle, until));
            }
            Connection::Http2(shared) => state.shared.push((shared, now + HTTP2_IDLE)),
        }
        let surplus = if state.idle.len() > MAX_IDLE { state.idle.pop_front() } else { None };
        let sweeping = std::mem::replace(&mut state.sweeping, true);
        drop((state, surplus));
        if !sweeping {
            tokio::spawn(sweep_until_empty(Arc::downgrade(self)));
        }
    }

    /// Returns whether anything is left. An HTTP/2 connection that is let go still finishes its streams.
    fn sweep(&self) -> bool {
        self.tls.refresh();
        let (now, generation) = (Instant::now(), self.tls.generation());
        let mut state = self.state.lock();
        state.idle.retain(|(idle, until)| now < *until && idle.key.generation == generation);
        state.shared.retain_mut(|(shared, until)| {
            if shared.streams() > 0 {
                *until = now + HTTP2_IDLE;
            }
            now < *until && shared.key.generation == generation && !shared.is_closing()
        });
        state.sweeping = !(state.idle.is_empty() && state.shared.is_empty());
        state.sweeping
    }
}

async fn sweep_until_empty(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        if !pool.upgrade().is_some_and(|pool| pool.sweep()) {
            return;
        }
    }
}

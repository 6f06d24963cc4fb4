//! The legacy sessions of the HTTP endpoint.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::session::{Handshake, Session};
use super::{changes, session_id};
use crate::telemetry::metrics;

/// How many ended sessions are remembered, so that their ids get 404 and are not adopted.
const MAX_ENDED: usize = 65_536;

#[derive(Debug, PartialEq, Eq)]
pub enum NoSession {
    Unknown,
    /// `maxSessions` is reached.
    Full,
}

pub struct Sessions {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: HashMap<Box<[u8]>, Arc<Session>>,
    ended: HashSet<[u8; 16]>,
    ended_in_order: VecDeque<[u8; 16]>,
}

impl Sessions {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    pub fn create(&self, handshake: Handshake) -> Result<Arc<Session>, NoSession> {
        let id = session_id::mint(handshake.version, &handshake.capabilities);
        self.insert(&mut self.state.lock(), id, handshake)
    }

    /// The session of this id, adopted if it was made elsewhere or has been let go as idle.
    pub fn find(&self, id: &[u8]) -> Result<Arc<Session>, NoSession> {
        let mut state = self.state.lock();
        if let Some(session) = state.open.get(id) {
            *session.used.lock() = Instant::now();
            return Ok(session.clone());
        }
        let settled = session_id::read(id).filter(|settled| !state.ended.contains(&settled.random));
        let session_id::Settled { version, capabilities, .. } = settled.ok_or(NoSession::Unknown)?;
        let handshake = Handshake { version, capabilities, info: None };
        let session = self.insert(&mut state, String::from_utf8_lossy(id).into(), handshake)?;
        *session.seen.lock() = changes::SEEN_ELSEWHERE;
        Ok(session)
    }

    fn insert(&self, state: &mut State, id: String, handshake: Handshake) -> Result<Arc<Session>, NoSession> {
        if state.open.len() >= self.limit {
            return Err(NoSession::Full);
        }
        let session = Session::new(id, handshake);
        state.open.insert(session.id.as_bytes().into(), session.clone());
        metrics::sessions().inc();
        Ok(session)
    }

    pub fn end(&self, session: &Session) {
        let mut state = self.state.lock();
        if state.open.remove(session.id.as_bytes()).is_some() {
            metrics::sessions().dec();
        }
        if let Some(settled) =
            session_id::read(session.id.as_bytes()).filter(|it| state.ended.insert(it.random))
        {
            state.ended_in_order.push_back(settled.random);
        }
        if state.ended_in_order.len() > MAX_ENDED
            && let Some(oldest) = state.ended_in_order.pop_front()
        {
            state.ended.remove(&oldest);
        }
        session.end();
    }

    /// Lets go of sessions that have had no request and no stream for `idle`. Never returns.
    pub async fn expire(&self, idle: Duration) {
        loop {
            sleep((idle / 4).min(Duration::from_secs(30))).await;
            self.state.lock().open.retain(|_, session| {
                let mut used = session.used.lock();
                if Arc::strong_count(session) > 1 {
                    *used = Instant::now();
                }
                let expired = used.elapsed() >= idle;
                if expired {
                    session.end();
                    metrics::sessions().dec();
                }
                !expired
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Capabilities, Version};

    #[test]
    fn only_the_latest_ended_sessions_are_remembered() {
        let sessions = Sessions::new(1);
        let end_one = || {
            let handshake =
                Handshake { version: Version::LEGACY, capabilities: Capabilities::default(), info: None };
            let session = sessions.create(handshake).unwrap();
            sessions.end(&session);
            session.id.clone()
        };
        let (oldest, next) = (end_one(), end_one());
        (1..MAX_ENDED).for_each(|_| drop(end_one()));
        assert_eq!(sessions.find(next.as_bytes()).err(), Some(NoSession::Unknown));
        assert_eq!(sessions.find(oldest.as_bytes()).unwrap().id, oldest);
    }
}

//! The sessions of one provider: who shares which, and how long each lives.
//!
//! A legacy agent has its own for each key. Modern agents share one, except that a call which may be asked a question
//! or wants logs borrows one for itself. Children are shared, unless `isolation` says otherwise.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::handshake::{self, Client};
use super::link::{Session, Tenancy};
use super::{Home, streams};
use crate::call::{AgentSession, CallError, Headers, Request};
use crate::config::{Isolation, Transport};
use crate::credentials::{Key, KeyId};
use crate::telemetry::events::EphemeralDisconnected;
use crate::wire::{Abilities, Object, Version, message};

const MAX_CHILDREN: usize = 256;
/// The longest that a session which is no agent's stays open unused.
const MAX_IDLE: Duration = Duration::from_secs(300);
const MAX_RESTART_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// umcp's own, for lists and subscriptions; of a stdio provider, the shared child.
    Umcp,
    /// A modern upstream on HTTP, where a session is only a key.
    Stateless,
    Shared,
    Agent(u64),
    Lent(Abilities, u32),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    key: KeyId,
    owner: Owner,
    forwarded: Headers,
}

type Opening = watch::Receiver<Option<Result<Arc<Session>, CallError>>>;

struct Slot {
    opening: Opening,
    used: Instant,
}

#[derive(Default)]
struct State {
    slots: HashMap<Place, Slot>,
    free_lanes: Vec<u32>,
    lanes: u32,
    /// For each key whose child has died: when the next may start.
    restarts: HashMap<KeyId, (Backoff, Instant)>,
}

pub struct Sessions {
    pub home: Arc<Home>,
    state: Mutex<State>,
    pub stopped: CancellationToken,
}

/// A session in use by one call.
pub struct Lease<'a> {
    pub session: Arc<Session>,
    lane: Option<Lane<'a>>,
    /// Set once the call has its answer.
    pub finished: bool,
}

/// No two running calls have the same lane, so a session on it is that call's alone.
struct Lane<'a>(&'a Sessions, u32);

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        self.0.state.lock().free_lanes.push(self.1);
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // The next borrower must get neither this call's late questions nor this agent's roots.
        if let Some(Lane(sessions, _)) =
            self.lane.as_ref().filter(|_| !self.finished || self.session.link.inbox.told_roots())
        {
            sessions.discard(&self.session);
        }
    }
}

impl Sessions {
    pub fn new(home: Arc<Home>, stopped: CancellationToken) -> Arc<Self> {
        Arc::new(Self { home, state: Mutex::default(), stopped })
    }

    pub async fn own(self: &Arc<Self>, key: &Arc<Key>) -> Result<Arc<Session>, CallError> {
        self.get(key, Owner::Umcp, None).await
    }

    pub async fn lease(self: &Arc<Self>, key: &Arc<Key>, request: &Request) -> Result<Lease<'_>, CallError> {
        let (agent, mut lane) = (&request.agent, None);
        let owner = match &agent.session {
            Some(own) if self.home.config.isolation == Isolation::Session && self.home.is_stdio() => {
                Owner::Agent(own.serial)
            }
            _ if self.home.is_stdio() => Owner::Umcp,
            _ if self.stateless_server().is_some() => Owner::Stateless,
            Some(own) => Owner::Agent(own.serial),
            None if request.watch.is_some() => Owner::Umcp,
            None if agent.capabilities.abilities.any() || agent.log_level.is_some() => {
                Owner::Lent(agent.capabilities.abilities, lane.insert(self.lane()).1)
            }
            None => Owner::Shared,
        };
        Ok(Lease { session: self.get(key, owner, Some(request)).await?, lane, finished: false })
    }

    fn stateless_server(&self) -> Option<Arc<crate::catalog::ServerInfo>> {
        let learned = self.home.learned.lock();
        let learned = learned.as_ref().filter(|learned| learned.transport == Transport::StreamableHttp)?;
        learned.server.version.is_modern().then(|| learned.server.clone())
    }

    fn lane(&self) -> Lane<'_> {
        let mut state = self.state.lock();
        let number = state.free_lanes.pop().unwrap_or_else(|| {
            state.lanes += 1;
            state.lanes
        });
        Lane(self, number)
    }

    async fn get(
        self: &Arc<Self>,
        key: &Arc<Key>,
        owner: Owner,
        request: Option<&Request>,
    ) -> Result<Arc<Session>, CallError> {
        let forwarded =
            request.filter(|_| owner != Owner::Stateless).map(|request| request.forwarded.clone());
        let place = Place { key: key.id(), owner, forwarded: forwarded.unwrap_or_default() };
        let mut opening = {
            let mut state = self.state.lock();
            let mut waiting = None;
            if let Some(slot) = state.slots.get_mut(&place) {
                slot.used = Instant::now();
                match &*slot.opening.borrow() {
                    Some(Ok(session)) if !session.link.closed.is_cancelled() => return Ok(session.clone()),
                    Some(_) => {}
                    None => waiting = Some(slot.opening.clone()),
                }
            }
            waiting.map_or_else(|| self.open(&mut state, place, key, request), Ok)?
        };
        let opened = opening.wait_for(Option::is_some).await.ok().and_then(|opened| opened.clone());
        opened.unwrap_or(Err(CallError::Aborted))
    }

    /// The handshake runs in a task of its own, so that it serves all who wait and survives any of them.
    fn open(
        self: &Arc<Self>,
        state: &mut State,
        place: Place,
        key: &Arc<Key>,
        request: Option<&Request>,
    ) -> Result<Opening, CallError> {
        let limit =
            if self.home.is_stdio() { MAX_CHILDREN } else { self.home.env.max_sessions.max(MAX_CHILDREN) };
        if state.slots.len() >= limit && !state.slots.contains_key(&place) {
            return Err(CallError::RateLimited(format!(
                "the provider has {limit} sessions, the limit; try again when one has ended"
            )));
        }
        let shared = |abilities: Abilities| Client {
            capabilities: abilities.declared(),
            info: None,
            version: Version::LEGACY,
        };
        let agent = request.map(|request| &request.agent).filter(|_| matches!(place.owner, Owner::Agent(_)));
        let client = match (place.owner, agent) {
            (_, Some(agent)) => Client {
                capabilities: agent.capabilities.clone(),
                info: agent.info.clone(),
                version: agent.version,
            },
            // Servers list some tools only to a client that can answer their questions.
            (Owner::Umcp, _) => shared(Abilities::ALL),
            (Owner::Lent(abilities, _), _) => shared(abilities),
            _ => shared(Abilities::default()),
        };
        let agent = agent.and_then(|agent| agent.session.clone());
        let tenancy = Tenancy { key: key.clone(), forwarded: place.forwarded.clone(), agent };
        let (publish, opening) = watch::channel(None);
        state.slots.insert(place.clone(), Slot { opening: opening.clone(), used: Instant::now() });
        let (sessions, ours) = (self.clone(), opening.clone());
        self.home.env.closing.spawn(async move {
            sessions.stopped.run_until_cancelled(sessions.keep(&place, tenancy, client, &publish)).await;
            let mut state = sessions.state.lock();
            if state.slots.get(&place).is_some_and(|slot| slot.opening.same_channel(&ours)) {
                state.slots.remove(&place);
            }
        });
        Ok(opening)
    }

    /// The life of one slot.
    async fn keep(
        &self,
        place: &Place,
        tenancy: Tenancy,
        client: Client,
        publish: &watch::Sender<Option<Result<Arc<Session>, CallError>>>,
    ) {
        let not_before = self.state.lock().restarts.get(&place.key).map(|(_, at)| *at);
        if let Some(at) = not_before {
            sleep_until(at).await;
        }
        let born = Instant::now();
        let opened = match self.stateless_server().filter(|_| place.owner == Owner::Stateless) {
            Some(server) => Ok(handshake::stateless(&self.home, &tenancy, server)),
            None if place.owner == Owner::Stateless => Err(CallError::SessionLost),
            None => Box::pin(handshake::open(&self.home, &tenancy, &client)).await,
        };
        let session = match opened {
            Ok(session) => session,
            Err(error) => {
                self.note_death(&tenancy.key, born);
                let keeps_its_kind =
                    matches!(error, CallError::Refused(_) | CallError::NoKey(_) | CallError::SessionLost);
                publish.send_replace(Some(Err(if keeps_its_kind {
                    error
                } else {
                    CallError::Unavailable(error.into())
                })));
                return;
            }
        };
        match place.owner {
            Owner::Umcp => streams::follow(&session, true).await,
            // Some servers send even a call's progress on this stream.
            Owner::Agent(_) | Owner::Lent(..) | Owner::Shared => streams::follow(&session, false).await,
            Owner::Stateless => {}
        }
        publish.send_replace(Some(Ok(session.clone())));
        let unwanted = async {
            let idle = self.home.env.idle_timeout;
            match &tenancy.agent {
                Some(agent) if tenancy.forwarded.is_empty() => agent.ended.cancelled().await,
                // A forwarded token that is renewed leaves the session of its old value behind.
                Some(agent) => _ = agent.ended.run_until_cancelled(self.unused(place, &session, idle)).await,
                None if self.home.is_stdio() => std::future::pending().await,
                None => self.unused(place, &session, idle.min(MAX_IDLE)).await,
            }
        };
        tokio::select! {
            () = session.link.closed.cancelled() => return self.note_death(&tenancy.key, born),
            () = tenancy.key.retired().cancelled() => {}
            () = unwanted => {}
        }
        if place.owner != Owner::Stateless {
            EphemeralDisconnected { provider_id: &self.home.config.id }.emit();
        }
    }

    /// Returns when the session has been idle for too long, or was discarded.
    async fn unused(&self, place: &Place, session: &Arc<Session>, idle: Duration) {
        loop {
            tokio::select! {
                () = sleep(idle / 4) => {}
                () = session.discarded.notified() => return,
            }
            // The slot and its task hold one reference each.
            let in_use = Arc::strong_count(session) > 2;
            if !in_use && self.state.lock().slots.get(place).is_none_or(|slot| slot.used.elapsed() >= idle) {
                return;
            }
        }
    }

    /// Gives the session to no further call. It ends when those that have it are done.
    pub fn discard(&self, session: &Arc<Session>) {
        let holds =
            |slot: &Slot| matches!(&*slot.opening.borrow(), Some(Ok(held)) if Arc::ptr_eq(held, session));
        self.state.lock().slots.retain(|_, slot| !holds(slot));
        session.discarded.notify_one();
    }

    fn note_death(&self, key: &Key, born: Instant) {
        if self.home.is_stdio() {
            let mut state = self.state.lock();
            state.restarts.retain(|_, (_, at)| at.elapsed() < MAX_IDLE);
            let (backoff, at) = state.restarts.entry(key.id()).or_insert_with(|| (Backoff::default(), born));
            *at = Instant::now() + backoff.after(born.elapsed(), MAX_RESTART_PAUSE);
        }
    }

    pub fn roots_changed(&self, agent: &AgentSession) {
        for slot in self.state.lock().slots.values() {
            if let Some(Ok(session)) = &*slot.opening.borrow()
                && !session.link.is_modern()
                && session.link.owner().is_some_and(|owner| owner.serial == agent.serial)
            {
                session
                    .link
                    .tell_soon(message::notification("notifications/roots/list_changed", &Object::new()));
            }
        }
    }
}

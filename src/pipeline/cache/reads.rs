//! Keeps the result of `resources/read` for as long as the upstream's `ttlMs` allows.
//!
//! A `private` result is for one authorization context. Upstream, that is the forwarded headers and a key of the pool.
//! Any call may be given any of those keys, so a result serves the same headers for as long as the pool is the same.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::store::{Shelf, Store};
use super::{hit, is_for_anyone, missed, stands_alone};
use crate::call::{Call, Reply};
use crate::catalog::Freshness;
use crate::pipeline::{Layer, Stack};
use crate::wire::{Method, encode};

pub struct CacheReads {
    shelf: Shelf,
    resource_changes: watch::Receiver<()>,
    key_changes: watch::Receiver<()>,
}

/// Taken before a read is sent, so that a change that overtakes its result is not missed.
pub struct Stamp {
    resources: watch::Receiver<()>,
    keys: Option<watch::Receiver<()>>,
}

impl Stamp {
    pub fn is_old(&self) -> bool {
        self.keys.iter().chain([&self.resources]).any(|changes| changes.has_changed().unwrap_or(true))
    }
}

fn from_now(changes: &watch::Receiver<()>) -> watch::Receiver<()> {
    let mut changes = changes.clone();
    changes.mark_unchanged();
    changes
}

impl CacheReads {
    pub fn new(
        store: &Arc<Store>,
        resource_changes: watch::Receiver<()>,
        key_changes: watch::Receiver<()>,
    ) -> Self {
        Self { shelf: Shelf::new(store), resource_changes, key_changes }
    }

    async fn read(&self, call: Call, next: &Stack) -> Reply {
        let request = call.request.clone();
        let key = self.shelf.key(&request.params.to_bytes(), &request);
        if let Some(entry) = self.shelf.store.state.lock().fresh(&key) {
            request.span.set_cache_hit(true);
            return Ok(hit(entry.result.clone().with("ttlMs", encode(&entry.left().as_millis()))));
        }
        let (resources, keys) = (from_now(&self.resource_changes), from_now(&self.key_changes));
        let answer = next.call(call).await?;
        let Freshness { ttl, public } = Freshness::of(&answer.result);
        if ttl.is_zero() || !is_for_anyone(&answer, &request.sink) {
            return Ok(answer);
        }
        self.shelf.put(key, &answer.result, ttl, Some(Stamp { resources, keys: (!public).then_some(keys) }));
        request.span.set_cache_hit(false);
        Ok(missed(answer))
    }
}

impl Layer for CacheReads {
    fn call<'a>(&'a self, call: Call, next: &'a Stack) -> BoxFuture<'a, Reply> {
        if call.method == Method::ReadResource && stands_alone(&call) {
            Box::pin(self.read(call, next))
        } else {
            next.call(call)
        }
    }
}

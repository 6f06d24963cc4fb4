//! Answers a tool call from memory, or from an identical call that is under way.

mod flight;
mod reads;
mod store;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use reads::CacheReads;
pub use store::Store;

use self::flight::{Flight, Pilot, Seat};
use self::store::{Key, Shelf};
use super::{Layer, Stack};
use crate::call::{Answer, Call, Reply, Request, Sink};
use crate::telemetry::ToolMetrics;
use crate::wire::{Object, canonical, meta};

/// Larger arguments are compared as they were written, since sorting them would hold up other calls.
const MAX_CANONICAL: usize = 256 * 1024;

pub struct Cache {
    shelf: Arc<Shelf>,
    ttl: Duration,
    metrics: ToolMetrics,
}

enum Found {
    Result(Object),
    Flight(Seat),
    Nothing(Pilot),
}

impl Cache {
    pub fn new(store: &Arc<Store>, ttl: Duration, metrics: ToolMetrics) -> Self {
        Self { shelf: Arc::new(Shelf::new(store)), ttl, metrics }
    }

    fn find(&self, key: Key, request: &Arc<Request>) -> Found {
        let mut state = self.shelf.store.state.lock();
        if let Some(entry) = state.fresh(&key) {
            return Found::Result(entry.result.clone());
        }
        if let Some(flight) = state.flights.get(&key) {
            return Found::Flight(flight.board(request));
        }
        let flight = Arc::<Flight>::default();
        state.flights.insert(key, flight.clone());
        Found::Nothing(Pilot { shelf: self.shelf.clone(), key, ttl: self.ttl, flight })
    }

    fn count(&self, request: &Request, hit: bool) {
        self.metrics.cache(hit);
        request.span.set_cache_hit(hit);
    }

    async fn answer(&self, call: Call, next: &Stack) -> Reply {
        let arguments = match call.arguments() {
            large if large.len() > MAX_CANONICAL => Cow::Borrowed(large),
            small => Cow::Owned(canonical(small)),
        };
        let key = self.shelf.key(&arguments, &call);
        let result = match self.find(key, &call.request) {
            Found::Result(result) => Some(result),
            Found::Flight(seat) => seat.result().await,
            Found::Nothing(pilot) => {
                self.count(&call, false);
                return pilot.fly(call, next.clone()).await.map(missed);
            }
        };
        self.count(&call, result.is_some());
        if let Some(result) = result {
            return Ok(hit(result));
        }
        // What the flight got was for its own agent alone, and nothing has run for this one yet.
        let sink = call.sink.clone();
        let answer = next.call(call).await?;
        if is_for_anyone(&answer, &sink) {
            self.shelf.put(key, &answer.result, self.ttl, None);
        }
        Ok(missed(answer))
    }
}

impl Layer for Cache {
    fn call<'a>(&'a self, call: Call, next: &'a Stack) -> BoxFuture<'a, Reply> {
        if stands_alone(&call) { Box::pin(self.answer(call, next)) } else { next.call(call) }
    }
}

fn hit(result: Object) -> Answer {
    Answer { result, key: None, cached: Some(true) }
}

fn missed(answer: Answer) -> Answer {
    Answer { cached: Some(false), ..answer }
}

/// Whether a request neither goes on with an earlier one nor has to do with a task.
fn stands_alone(request: &Request) -> bool {
    ["inputResponses", "requestState", "task"].iter().all(|key| request.params.get(key).is_none())
        && request.meta.get(meta::RELATED_TASK).is_none()
}

/// Whether an answer is a final success that owes nothing to the agent behind `sink`.
fn is_for_anyone(answer: &Answer, sink: &Sink) -> bool {
    let is_final = answer.result.text("resultType").is_none_or(|kind| kind == "complete");
    is_final && !answer.is_error() && !sink.was_asked()
}

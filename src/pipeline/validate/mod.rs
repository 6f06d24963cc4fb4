//! Refuses a call whose arguments break its tool's `inputSchema`. Whatever cannot be judged exactly, or within the
//! limits, passes: the upstream remains the last judge.

mod abridge;
mod faults;
mod meter;
mod schema;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};

use self::meter::{Allowance, Spent};
use self::schema::Schema;
use super::{Layer, Stack};
use crate::call::{Call, CallError, Names, Reply, Request};
use crate::telemetry::events::ToolSchemaFallback;
use crate::wire::Object;

/// Larger arguments are not checked on the thread that relays calls.
const MAX_IN_PLACE: usize = 64 * 1024;
/// How many threads may compile and check for one provider at once.
const THREADS: usize = 2;

/// Where a provider's long checks run, so that they hold up no other provider and no call that needs none.
#[derive(Clone)]
pub struct Workshop(Arc<Semaphore>);

impl Default for Workshop {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS)))
    }
}

impl Workshop {
    async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let permit = self.0.clone().acquire_owned().await.ok()?;
        let (done, result) = oneshot::channel();
        let thread =
            std::thread::Builder::new().name("validate".into()).stack_size(4 * Allowance::ASIDE.stack);
        thread.spawn(move || drop((done.send(job()), permit))).ok()?;
        result.await.ok()
    }
}

/// A tool's `inputSchema`, unless it allows everything.
fn schema_to_check(definition: &Object) -> Option<Bytes> {
    definition.get("inputSchema").filter(|text| !schema::allows_any_object(text)).cloned()
}

/// Why the calls of the tool with this definition would pass unchecked, if they would.
pub async fn schema_fault(definition: &Object) -> Option<String> {
    let text = schema_to_check(definition)?;
    Workshop::default().run(move || Schema::compile(&text).err()).await?
}

pub struct Validate {
    tool: Arc<Tool>,
    workshop: Workshop,
}

struct Tool {
    names: Names,
    text: Bytes,
    /// Compiled at the first call, as most listed tools never get one. `None` if that failed.
    schema: OnceLock<Option<Schema>>,
    /// Whether the last check was slow. One regex match cannot be interrupted, so the next check starts aside.
    slow: AtomicBool,
    warned: AtomicBool,
}

impl Validate {
    /// `None` for a tool whose schema allows everything.
    pub fn new(names: &Names, definition: &Object, workshop: &Workshop) -> Option<Self> {
        let text = schema_to_check(definition)?;
        let (schema, slow, warned) = Default::default();
        let tool = Arc::new(Tool { names: names.clone(), text, schema, slow, warned });
        if schema::looks_broken(&tool.text) {
            let (tool, workshop) = (tool.clone(), workshop.clone());
            tokio::spawn(async move { workshop.run(move || tool.compiled().is_some()).await });
        }
        Some(Self { tool, workshop: workshop.clone() })
    }

    async fn check_aside(&self, request: Arc<Request>) -> Option<String> {
        let tool = self.tool.clone();
        let check = move || {
            tool.check(tool.compiled()?, request.arguments(), &Allowance::ASIDE).unwrap_or_else(|Spent| {
                tool.warn("a call's arguments could not be checked within the limits; such calls pass");
                None
            })
        };
        self.workshop.run(check).await?
    }
}

impl Tool {
    fn compiled(&self) -> Option<&Schema> {
        self.schema.get_or_init(|| Schema::compile(&self.text).map_err(|why| self.warn(&why)).ok()).as_ref()
    }

    fn check_in_place(&self, arguments: &[u8]) -> Result<Option<String>, Spent> {
        let Some(schema) = self.schema.get().ok_or(Spent)? else { return Ok(None) };
        let abridged =
            schema.alike_beyond.and_then(|length| abridge::abridge(arguments, length, MAX_IN_PLACE));
        let arguments = abridged.as_deref().unwrap_or(arguments);
        if arguments.len() > MAX_IN_PLACE || !schema.is_shallow || self.slow.load(Ordering::Relaxed) {
            return Err(Spent);
        }
        self.check(schema, arguments, &Allowance::IN_PLACE)
    }

    fn check(
        &self,
        schema: &Schema,
        arguments: &[u8],
        allowance: &Allowance,
    ) -> Result<Option<String>, Spent> {
        let started = std::time::Instant::now();
        let verdict = schema.check(arguments, allowance, started);
        if schema.has_patterns && arguments.len() <= MAX_IN_PLACE {
            self.slow.store(started.elapsed() > Allowance::IN_PLACE.time, Ordering::Relaxed);
        }
        verdict
    }

    fn warn(&self, reason: &str) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            let (final_name, upstream_name) = (&*self.names.public, &*self.names.upstream);
            ToolSchemaFallback { final_name, upstream_name, reason: &faults::cut(reason) }.emit();
        }
    }
}

impl Layer for Validate {
    fn call<'a>(&'a self, call: Call, next: &'a Stack) -> BoxFuture<'a, Reply> {
        match self.tool.check_in_place(call.arguments()) {
            Ok(None) => next.call(call),
            Ok(Some(faults)) => Box::pin(async { Err(CallError::Arguments(faults)) }),
            Err(Spent) => Box::pin(async move {
                match self.check_aside(call.request.clone()).await {
                    None => next.call(call).await,
                    Some(faults) => Err(CallError::Arguments(faults)),
                }
            }),
        }
    }
}

//! Spans by OpenTelemetry's MCP conventions: a SERVER span for an agent's request, and under it a CLIENT span for
//! each attempt upstream.
//!
//! A call that is not exported opens no span at all. It only carries the agent's trace context along.

mod attributes;
mod batch;
mod exporter;
mod propagation;
mod queue;
mod settings;
mod tracer;

use std::sync::Arc;

use attributes::Attributes;
pub use attributes::{ClientInfo, ServerInfo, SpanError, Transport};
use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context, KeyValue};
pub use propagation::Incoming;
use propagation::{Carried, TraceParent};
pub(super) use tracer::{is_ours, start, stop};
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::CallContext;

/// The span of one request from an agent. Dropping it without [`end`](Self::end) marks it cancelled.
#[must_use = "dropping the span ends it as cancelled"]
#[derive(Debug)]
pub struct ServerSpan {
    context: CallContext,
    handle: SpanHandle,
    open: Option<Open>,
}

/// What a call carries on its way upstream, to open CLIENT spans with. The default belongs to no trace.
#[derive(Clone, Debug, Default)]
pub struct SpanHandle(Option<Arc<Trace>>);

#[derive(Debug)]
struct Trace {
    carried: Carried,
    /// The SERVER span, if it is recorded.
    server: Option<Context>,
}

/// The span of one attempt upstream. Dropping it without [`end`](Self::end) marks it cancelled.
#[must_use = "dropping the span ends it as cancelled"]
#[derive(Debug)]
pub struct ClientSpan {
    handle: SpanHandle,
    traceparent: Option<[u8; 55]>,
    open: Option<Open>,
}

impl ServerSpan {
    /// The parent is the context in `_meta`, with the header's as a link, or else the header's.
    pub fn start(info: ServerInfo<'_>, meta: Incoming<'_>, header: Incoming<'_>) -> Self {
        let (carried, link) = Carried::extract(meta, header, tracer::propagators());
        let open = tracer::sample(&carried).map(|parent| {
            let name = attributes::name(info.method, info.target);
            let span = span("server", &name);
            if let Some(link) = link {
                span.add_link(link.remote(None));
            }
            Open::start(span, parent, &mut info.attributes())
        });
        let mut context = CallContext::fresh();
        if let Some(ids) = open.as_ref().map(Open::ids).or(carried.parent) {
            context = context.with_trace(ids.trace_id, ids.span_id);
        }
        let server = open.as_ref().map(|open| open.context.clone());
        let needed = server.is_some() || !carried.is_empty();
        Self { context, handle: SpanHandle(needed.then(|| Arc::new(Trace { carried, server }))), open }
    }

    /// The ids for this request's events.
    pub fn context(&self) -> CallContext {
        self.context
    }

    pub fn handle(&self) -> SpanHandle {
        self.handle.clone()
    }

    pub fn end(self, error: Option<SpanError<'_>>) {
        Open::end(self.open, error);
    }
}

impl SpanHandle {
    pub fn client(&self, info: ClientInfo<'_>) -> ClientSpan {
        let open = self.server().map(|server| {
            let name = attributes::name(info.method, info.target);
            let span = span("client", &name);
            Open::start(span, server.clone(), &mut info.attributes())
        });
        let ours = open.as_ref().filter(|_| tracer::propagators().trace_context).map(Open::ids);
        let parent = ours.or_else(|| self.carried()?.parent);
        ClientSpan { handle: self.clone(), traceparent: parent.map(TraceParent::spell), open }
    }

    /// Notes on the SERVER span whether the result came from the cache.
    pub fn set_cache_hit(&self, hit: bool) {
        if let Some(server) = self.server() {
            server.span().set_attribute(KeyValue::new(attributes::CACHE_HIT, hit));
        }
    }

    fn server(&self) -> Option<&Context> {
        self.0.as_ref()?.server.as_ref()
    }

    fn carried(&self) -> Option<&Carried> {
        self.0.as_ref().map(|trace| &trace.carried)
    }
}

/// The three values to send upstream are printable ASCII without `"` or `\`, so they go into a header or
/// between JSON quotes as they are.
impl ClientSpan {
    pub fn traceparent(&self) -> Option<&str> {
        str::from_utf8(self.traceparent.as_ref()?).ok()
    }

    pub fn tracestate(&self) -> Option<&str> {
        self.handle.carried()?.tracestate.as_deref()
    }

    pub fn baggage(&self) -> Option<&str> {
        self.handle.carried()?.baggage.as_deref()
    }

    pub fn end(self, error: Option<SpanError<'_>>) {
        Open::end(self.open, error);
    }
}

fn span(kind: &str, name: &str) -> tracing::Span {
    // The layer makes room for as many attributes as there are fields, so the empty ones save it from regrowing.
    tracing::info_span!(
        parent: None, "mcp", otel.kind = kind, otel.name = name,
        a = Empty, b = Empty, c = Empty, d = Empty, e = Empty, f = Empty, g = Empty, h = Empty, i = Empty,
    )
}

/// A span that is being recorded.
#[derive(Debug)]
struct Open {
    /// Never entered, since a call moves between tasks. Dropping it ends the span.
    _span: tracing::Span,
    context: Context,
    ended: bool,
}

impl Open {
    fn start(span: tracing::Span, parent: Context, attributes: &mut Attributes) -> Self {
        // This fails only for a span that has started, which `context` below is the first to do.
        let _ = span.set_parent(parent);
        let context = span.context();
        // Unlike `tracing`'s fields, these keep static and shared strings without copying them.
        context.span().set_attributes(attributes.drain(..));
        Self { _span: span, context, ended: false }
    }

    fn ids(&self) -> TraceParent {
        self.context.span().span_context().into()
    }

    fn end(open: Option<Self>, error: Option<SpanError<'_>>) {
        let Some(mut open) = open else { return };
        open.ended = true;
        if let Some(error) = error {
            error.mark(&open.context.span());
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.ended {
            SpanError::CANCELLED.mark(&self.context.span());
        }
    }
}

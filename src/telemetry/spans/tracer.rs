//! Sets up the process's tracer, and decides which requests it records.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::trace::{SpanId, SpanKind, TraceContextExt, TraceId, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{
    Config, IdGenerator, RandomIdGenerator, Sampler, SamplingDecision, SdkTracer, SdkTracerProvider,
    ShouldSample,
};
use tracing::subscriber::NoSubscriber;
use tracing_opentelemetry::OpenTelemetryLayer;
use tracing_subscriber::Registry;

use super::batch::SCOPE;
use super::propagation::{Carried, Propagators};
use super::queue::Queue;
use super::{exporter, settings};
use crate::telemetry::events::{SpanExportDisabled, SpanExportStarted};

static PROPAGATORS: OnceLock<Propagators> = OnceLock::new();
static EXPORT: OnceLock<Export> = OnceLock::new();

struct Export {
    provider: SdkTracerProvider,
    sampler: Box<dyn ShouldSample>,
    max_value_length: usize,
}

/// Reads the `OTEL_*` variables and, if they name an endpoint, returns the layer that records spans for it.
pub fn start() -> Option<OpenTelemetryLayer<Registry, SdkTracer>> {
    PROPAGATORS.get_or_init(settings::propagators);
    let endpoint = settings::endpoint()?;
    let target = exporter::Target::new(endpoint);
    let (url, protocol) = (target.endpoint.value.clone(), target.protocol());
    let queue = Queue::spawn(settings::batching(), target, resource())
        .inspect_err(|error| SpanExportDisabled { error }.emit())
        .ok()?;
    SpanExportStarted { endpoint: &url, protocol }.emit();

    let Config { sampler, mut span_limits, .. } = Config::default();
    if let Some(count) = settings::max_attributes() {
        span_limits.max_attributes_per_span = count;
    }
    // The builder reads the same variables again, and would repeat each warning.
    let provider = tracing::subscriber::with_default(NoSubscriber::new(), SdkTracerProvider::builder)
        .with_span_processor(queue)
        .with_span_limits(span_limits)
        // `sample` has decided before a span is opened.
        .with_sampler(Sampler::AlwaysOn)
        .with_id_generator(SampledIds::default())
        .build();
    let tracer =
        provider.tracer_with_scope(InstrumentationScope::builder(SCOPE.0).with_version(SCOPE.1).build());
    EXPORT.get_or_init(|| Export { provider, sampler, max_value_length: settings::max_value_length() });
    let layer = OpenTelemetryLayer::new(tracer)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_context_activation(false);
    Some(layer)
}

/// Exports what is queued, waiting for at most `patience`.
pub fn stop(patience: Duration) {
    if let Some(export) = EXPORT.get() {
        // The queue reports its own failures.
        let _ = export.provider.shutdown_with_timeout(patience);
    }
}

/// Whether a `tracing` callsite is that of the spans that umcp exports. Libraries' spans are never opened.
pub fn is_ours(callsite: &tracing::Metadata<'_>) -> bool {
    callsite.is_span() && module_path!().strip_suffix("::tracer") == Some(callsite.target())
}

/// Later sources win: umcp's own name, `OTEL_RESOURCE_ATTRIBUTES`, `OTEL_SERVICE_NAME`.
fn resource() -> Resource {
    let name = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    Resource::builder_empty()
        .with_service_name("umcp")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(name.map(|name| KeyValue::new("service.name", name)))
        .build()
}

pub fn propagators() -> Propagators {
    *PROPAGATORS.get().unwrap_or(&Propagators::ALL)
}

pub fn max_value_length() -> usize {
    EXPORT.get().map_or(0, |export| export.max_value_length)
}

/// The parent for a request's SERVER span, if it is to be recorded. The span must be started right away.
pub fn sample(carried: &Carried) -> Option<Context> {
    let export = EXPORT.get()?;
    let (parent, trace_id) = match carried.parent {
        Some(parent) => (
            Context::new().with_remote_span_context(parent.remote(carried.tracestate.as_deref())),
            TraceId::from_bytes(parent.trace_id),
        ),
        None => (Context::new(), RandomIdGenerator::default().new_trace_id()),
    };
    SAMPLED_TRACE.set(trace_id);
    let sampled = export.sampler.should_sample(Some(&parent), trace_id, "", &SpanKind::Server, &[], &[]);
    (sampled.decision == SamplingDecision::RecordAndSample).then_some(parent)
}

thread_local! {
    static SAMPLED_TRACE: Cell<TraceId> = const { Cell::new(TraceId::INVALID) };
}

/// Gives a new trace the id that it was sampled by, since other services apply their ratio to the same id.
#[derive(Debug, Default)]
struct SampledIds(RandomIdGenerator);

impl IdGenerator for SampledIds {
    fn new_trace_id(&self) -> TraceId {
        SAMPLED_TRACE.get()
    }

    fn new_span_id(&self) -> SpanId {
        self.0.new_span_id()
    }
}

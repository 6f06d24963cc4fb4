//! An OTLP receiver, over HTTP and gRPC, that keeps the spans it gets.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use super::eventually;
use super::listener::{Body, Listener, full};

/// Ids are in hex, as in a `traceparent`.
#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    /// `SPAN_KIND_SERVER` or `SPAN_KIND_CLIENT`.
    pub kind: &'static str,
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: String,
    /// The status message, if the status is an error.
    pub error: Option<String>,
    pub attributes: Value,
    pub resource: Value,
}

pub struct Collector {
    pub listener: Listener,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl Collector {
    pub fn start() -> Self {
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let kept = spans.clone();
        let handler = move |request| std::future::ready(Ok(receive(&request, &mut kept.lock()))).boxed();
        Self { listener: Listener::http(None, Arc::new(handler)), spans }
    }

    /// The value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.listener.address)
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.lock().clone()
    }

    pub fn take_spans(&self) -> Vec<Span> {
        std::mem::take(&mut self.spans.lock())
    }

    /// Spans are exported in batches: stop umcp first, or set `OTEL_BSP_SCHEDULE_DELAY`.
    pub async fn wait_for_span(&self, matches: impl Fn(&Span) -> bool) -> Span {
        eventually("a span", async || self.spans().into_iter().find(&matches)).await
    }
}

fn receive(request: &Request<Bytes>, spans: &mut Vec<Span>) -> Response<Body> {
    const GRPC_PREFIX: usize = 5;
    let grpc = request.uri().path().ends_with("TraceService/Export");
    assert!(grpc || request.uri().path() == "/v1/traces", "an export to {}", request.uri());
    let export =
        ExportTraceServiceRequest::decode(&request.body()[if grpc { GRPC_PREFIX } else { 0 }..]).unwrap();
    for batch in export.resource_spans {
        let resource = attributes(&batch.resource.unwrap_or_default().attributes);
        spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
            kind: span.kind().as_str_name(),
            trace_id: hex(&span.trace_id),
            span_id: hex(&span.span_id),
            parent_id: hex(&span.parent_span_id),
            attributes: attributes(&span.attributes),
            resource: resource.clone(),
            error: span.status.filter(|status| status.code == 2).map(|status| status.message),
            name: span.name,
        }));
    }
    let response = Response::builder().header("content-type", &request.headers()["content-type"]);
    if !grpc {
        return response.body(full("")).unwrap();
    }
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body = full(vec![0; GRPC_PREFIX]).with_trailers(std::future::ready(Some(Ok(status))));
    response.body(body.boxed_unsync()).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attributes(pairs: &[KeyValue]) -> Value {
    let plain = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        Some(any_value::Value::BoolValue(flag)) => json!(flag),
        other => json!(format!("{other:?}")),
    };
    pairs.iter().map(|pair| (pair.key.clone(), plain(pair))).collect()
}

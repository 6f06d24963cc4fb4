//! Spans that are exported together, encoded for OTLP as they arrive where the transport allows.
//!
//! The library builds a tree of owned protobuf messages from each span and then measures it at every level,
//! which takes about as long as recording the span did. Writing the bytes at once costs a fraction of that,
//! and a waiting span takes less memory. Field numbers are those of OTLP's `trace.proto`.

use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{SpanId, SpanKind, Status};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

/// The instrumentation scope of every span: its name and version.
pub const SCOPE: (&str, &str) = ("umcp", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Default)]
pub struct Batch {
    pub len: usize,
    /// The `spans` fields of a `ScopeSpans` message.
    pub encoded: Vec<u8>,
    /// The spans that are left to the library.
    pub plain: Vec<SpanData>,
}

impl Batch {
    pub fn push(&mut self, span: SpanData, encode: bool) {
        self.len += 1;
        let start = self.encoded.len();
        if !encode || message(2, &mut self.encoded, |out| write_span(&span, out)).is_none() {
            self.encoded.truncate(start);
            self.plain.push(span);
        }
    }
}

/// Adds encoded spans to the library's export request, which holds one `ResourceSpans`.
pub fn splice(request: &[u8], encoded: &[u8]) -> Vec<u8> {
    // After the tag comes a length, whose last byte is the first without the high bit.
    let header = request.iter().skip(1).position(|byte| *byte < 0x80).map_or(0, |at| at + 2);
    let mut out = Vec::with_capacity(request.len() + encoded.len() + 64);
    message(1, &mut out, |out| {
        out.extend_from_slice(&request[header..]);
        message(2, out, |out| {
            message(1, out, |out| {
                bytes(1, SCOPE.0.as_bytes(), out);
                bytes(2, SCOPE.1.as_bytes(), out);
            });
            out.extend_from_slice(encoded);
        });
    });
    out
}

/// Writes a span of the usual shape, and gives up on any other.
fn write_span(span: &SpanData, out: &mut Vec<u8>) -> Option<()> {
    let (links, events) = (&span.links, &span.events);
    if !links.is_empty() || !events.is_empty() || links.dropped_count + events.dropped_count > 0 {
        return None;
    }
    let context = &span.span_context;
    bytes(1, &context.trace_id().to_bytes(), out);
    bytes(2, &context.span_id().to_bytes(), out);
    let state = context.trace_state().header();
    if !state.is_empty() {
        bytes(3, state.as_bytes(), out);
    }
    if span.parent_span_id != SpanId::INVALID {
        bytes(4, &span.parent_span_id.to_bytes(), out);
    }
    bytes(5, span.name.as_bytes(), out);
    match span.span_kind {
        SpanKind::Server => number(6, 2, out),
        SpanKind::Client => number(6, 3, out),
        _ => return None,
    }
    time(7, span.start_time, out);
    time(8, span.end_time, out);
    for attribute in &span.attributes {
        message(9, out, |out| write_attribute(attribute, out))?;
    }
    if span.dropped_attributes_count > 0 {
        number(10, span.dropped_attributes_count.into(), out);
    }
    message(15, out, |out| match &span.status {
        Status::Unset => {}
        Status::Ok => number(3, 1, out),
        Status::Error { description } => {
            bytes(2, description.as_bytes(), out);
            number(3, 2, out);
        }
    });
    // Above the trace flags, one bit says that the next is meaningful, and the next that the parent is remote.
    varint(16 << 3 | FIXED_32, out);
    out.extend_from_slice(&[
        context.trace_flags().to_u8(),
        1 | u8::from(span.parent_span_is_remote) << 1,
        0,
        0,
    ]);
    Some(())
}

fn write_attribute(attribute: &KeyValue, out: &mut Vec<u8>) -> Option<()> {
    bytes(1, attribute.key.as_str().as_bytes(), out);
    message(2, out, |out| {
        match &attribute.value {
            Value::String(text) => bytes(1, text.as_str().as_bytes(), out),
            Value::Bool(flag) => number(2, (*flag).into(), out),
            Value::I64(whole) => number(3, whole.cast_unsigned(), out),
            _ => return None,
        }
        Some(())
    })
}

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

#[inline]
fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn number(field: u64, value: u64, out: &mut Vec<u8>) {
    varint(field << 3 | VARINT, out);
    varint(value, out);
}

fn time(field: u64, time: SystemTime, out: &mut Vec<u8>) {
    varint(field << 3 | FIXED_64, out);
    let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    out.extend_from_slice(&nanos.to_le_bytes());
}

#[inline]
fn bytes(field: u64, value: &[u8], out: &mut Vec<u8>) {
    varint(field << 3 | DELIMITED, out);
    varint(value.len() as u64, out);
    out.extend_from_slice(value);
}

/// Leaves one byte for the length of what `body` writes, and makes more room afterwards if that is too little.
#[inline]
fn message<T>(field: u64, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    varint(field << 3 | DELIMITED, out);
    out.push(0);
    let start = out.len();
    let result = body(out);
    let (end, length) = (out.len(), out.len() - start);
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        out[start - 1] = length as u8 | 0x80;
        varint(length as u64 >> 7, out);
        let added = out.len() - end;
        out[start..].rotate_right(added);
    }
    result
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use opentelemetry::InstrumentationScope;
    use opentelemetry::trace::{SpanContext, TraceFlags};
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
    use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
    use opentelemetry_sdk::Resource;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;

    fn text() -> impl Strategy<Value = String> {
        (".{0,3}", prop_oneof![9 => 0..60usize, 1 => 0..9000usize])
            .prop_map(|(part, times)| part.repeat(times))
    }

    prop_compose! {
        fn span()(
            (trace, id, parent, flags, nanos) in any::<(u128, u64, Option<u64>, u8, u64)>(),
            (remote, server, state, dropped) in any::<(bool, bool, bool, Option<u32>)>(),
            name in text(),
            status in prop_oneof![Just(Status::Unset), Just(Status::Ok), text().prop_map(Status::error)],
            values in vec(prop_oneof![
                text().prop_map(Value::from), any::<i64>().prop_map(Value::from), any::<bool>().prop_map(Value::from)
            ], 0..5),
        ) -> SpanData {
            let state = if state { "a=1,b=2".parse().unwrap() } else { Default::default() };
            SpanData {
                span_context: SpanContext::new(trace.into(), id.into(), TraceFlags::new(flags), false, state),
                parent_span_id: parent.unwrap_or(0).into(),
                parent_span_is_remote: remote,
                span_kind: if server { SpanKind::Server } else { SpanKind::Client },
                name: name.into(),
                start_time: UNIX_EPOCH + Duration::from_nanos(nanos / 2),
                end_time: UNIX_EPOCH + Duration::from_nanos(nanos),
                attributes: values.into_iter().map(|value| KeyValue::new("key", value)).collect(),
                dropped_attributes_count: dropped.unwrap_or(0),
                events: Default::default(),
                links: Default::default(),
                status,
                instrumentation_scope: InstrumentationScope::builder(SCOPE.0).with_version(SCOPE.1).build(),
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn spans_are_encoded_as_the_library_would(spans in vec(span(), 1..4), service in text()) {
            let resource = (&Resource::builder_empty().with_service_name(service).build()).into();
            let request = |spans| Request { resource_spans: group_spans_by_resource_and_scope(spans, &resource) };
            let mut batch = Batch::default();
            spans.iter().for_each(|span| batch.push(span.clone(), true));
            prop_assert!(batch.plain.is_empty());
            let spliced = splice(&request(batch.plain).encode_to_vec(), &batch.encoded);
            prop_assert_eq!(Request::decode(&spliced[..]).unwrap(), request(spans));
        }
    }
}

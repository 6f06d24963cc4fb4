//! The `OTEL_*` variables that the SDK leaves to its user. As their specification asks, a value that makes no
//! sense is reported and ignored, and an empty one counts as unset.

use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;

use super::propagation::Propagators;
use crate::telemetry::events::TelemetrySettingIgnored;

/// A variable that is set.
pub struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    fn read(name: &str) -> Option<Self> {
        let value = std::env::var(name).ok()?.trim().to_owned();
        (!value.is_empty()).then(|| Self { name: name.to_owned(), value })
    }

    /// The exporter's setting for traces, or else the one for all signals.
    pub fn otlp(setting: &str) -> Option<Self> {
        Self::read(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| Self::read(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    pub fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub fn ignore(&self, expected: &str) {
        TelemetrySettingIgnored { variable: &self.name, value: &self.value, expected }.emit();
    }

    pub fn number<T: FromStr>(self) -> Option<T> {
        self.value.parse().inspect_err(|_| self.ignore("a positive whole number")).ok()
    }

    /// Which of `known` the comma-separated value names.
    fn choices<const N: usize>(self, known: [&str; N]) -> [bool; N] {
        let mut chosen = [false; N];
        for word in self.value.split(',').map(str::trim).filter(|word| !word.eq_ignore_ascii_case("none")) {
            match known.iter().position(|known| known.eq_ignore_ascii_case(word)) {
                Some(index) => chosen[index] = true,
                None => {
                    let expected = &format!("{} or none", known.join(", "));
                    TelemetrySettingIgnored { variable: &self.name, value: word, expected }.emit();
                }
            }
        }
        chosen
    }
}

/// Where spans go, unless they are turned off.
pub fn endpoint() -> Option<Variable> {
    let disabled = Variable::read("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.is("true"));
    let [otlp] = Variable::read("OTEL_TRACES_EXPORTER").map_or([true], |names| names.choices(["otlp"]));
    Variable::otlp("ENDPOINT").filter(|_| otlp && !disabled)
}

pub fn propagators() -> Propagators {
    Variable::read("OTEL_PROPAGATORS").map_or(Propagators::ALL, |names| {
        let [trace_context, baggage] = names.choices(["tracecontext", "baggage"]);
        Propagators { trace_context, baggage }
    })
}

fn number<T: FromStr>(name: &str) -> Option<T> {
    Variable::read(name)?.number()
}

/// The bytes kept of an attribute's value or a status message.
pub fn max_value_length() -> usize {
    number("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
        .or_else(|| number("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"))
        .unwrap_or(1024)
}

pub fn max_attributes() -> Option<u32> {
    number("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").or_else(|| number("OTEL_ATTRIBUTE_COUNT_LIMIT"))
}

/// How spans are gathered for export.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub queue: usize,
    pub batch: usize,
    pub delay: Duration,
    pub timeout: Duration,
}

pub fn batching() -> Batching {
    let size = |name, default| number(name).map_or(default, NonZero::get);
    let millis = |name, default| Duration::from_millis(number(name).map_or(default, NonZero::get));
    // A quarter of a second of 30,000 calls a second, at two spans each.
    let queue = size("OTEL_BSP_MAX_QUEUE_SIZE", 16_384);
    Batching {
        queue,
        batch: size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512).min(queue),
        delay: millis("OTEL_BSP_SCHEDULE_DELAY", 1000),
        timeout: millis("OTEL_BSP_EXPORT_TIMEOUT", 30_000),
    }
}

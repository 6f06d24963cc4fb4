//! The series of one tool. They are made at its first call, so a tool that nobody calls costs no series.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};

use super::{FAMILIES, InFlight, ProviderMetrics};
use crate::telemetry::Outcome;

const UNKNOWN: &str = "unknown";
const CACHE_RESULTS: [&str; 2] = ["miss", "hit"];

/// The tools that have series, by provider id.
static CALLED: Mutex<BTreeMap<Arc<str>, BTreeSet<Arc<str>>>> = Mutex::new(BTreeMap::new());

/// A tool's metrics. Its series stay as long as its provider's, so rebuilding the catalog resets no counter.
#[derive(Clone, Debug)]
pub struct ToolMetrics {
    /// `None` for the calls that named no known tool.
    provider: Option<ProviderMetrics>,
    name: Arc<str>,
    series: OnceLock<Arc<Series>>,
}

#[derive(Debug)]
struct Series {
    duration: Histogram,
    calls: [OnceLock<IntCounter>; Outcome::ALL.len()],
    cache: [OnceLock<IntCounter>; 2],
}

impl ToolMetrics {
    pub fn new(provider: &ProviderMetrics, public_name: impl Into<Arc<str>>) -> Self {
        Self { provider: Some(provider.clone()), name: public_name.into(), series: OnceLock::new() }
    }

    /// Where calls of tools that do not exist are counted.
    pub fn unknown() -> &'static Self {
        static METRICS: LazyLock<ToolMetrics> =
            LazyLock::new(|| ToolMetrics { provider: None, name: UNKNOWN.into(), series: OnceLock::new() });
        &METRICS
    }

    /// Counts a call as running at the tool's provider until the guard is dropped.
    pub fn in_flight(&self) -> Option<InFlight> {
        self.provider.as_ref().map(ProviderMetrics::in_flight)
    }

    /// Counts a call that has ended.
    pub fn record(&self, outcome: Outcome, duration: Duration) {
        let series = self.series();
        series.duration.observe(duration.as_secs_f64());
        series.calls[outcome as usize]
            .get_or_init(|| FAMILIES.tool_calls.with_label_values(&self.labels(outcome.as_str())))
            .inc();
    }

    /// Counts a lookup in the result cache.
    pub fn cache(&self, hit: bool) {
        let hit = usize::from(hit);
        self.series().cache[hit]
            .get_or_init(|| FAMILIES.cache_requests.with_label_values(&self.labels(CACHE_RESULTS[hit])))
            .inc();
    }

    fn labels<'a>(&'a self, last: &'a str) -> [&'a str; 3] {
        [self.provider.as_ref().map_or(UNKNOWN, |provider| provider.id()), &self.name, last]
    }

    fn series(&self) -> &Series {
        self.series.get_or_init(|| {
            if let Some(provider) = &self.provider {
                CALLED.lock().entry(Arc::clone(provider.id())).or_default().insert(Arc::clone(&self.name));
            }
            let duration = FAMILIES.tool_duration.with_label_values(&self.labels("")[..2]);
            Arc::new(Series { duration, calls: Default::default(), cache: Default::default() })
        })
    }
}

/// Removes the series of every tool of a provider that is gone.
pub(super) fn forget(provider: &str) {
    let tools = CALLED.lock().remove(provider).unwrap_or_default();
    for tool in &tools {
        let _ = FAMILIES.tool_duration.remove_label_values(&[provider, tool]);
        for outcome in Outcome::ALL {
            let _ = FAMILIES.tool_calls.remove_label_values(&[provider, tool, outcome.as_str()]);
        }
        for result in CACHE_RESULTS {
            let _ = FAMILIES.cache_requests.remove_label_values(&[provider, tool, result]);
        }
    }
}

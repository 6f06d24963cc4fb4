//! Gathers ended spans into batches, and exports them from a thread of its own.
//!
//! The SDK's batch processor reserves its whole queue at the start, exports one batch at a time and keeps its
//! losses to itself. This one takes memory as spans wait, overlaps exports, and counts every span that is lost.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use opentelemetry::Context;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::batch::Batch;
use super::exporter::{Exporter, Target};
use super::settings::Batching;
use crate::telemetry::events::{SpanExportFailed, SpanExportRecovered};
use crate::telemetry::metrics::{self, Signal};

/// Exports under way at once. With batches of 512, this keeps up with 60,000 spans a second at 60 ms each.
const CONCURRENT_EXPORTS: usize = 8;

#[derive(Debug)]
pub struct Queue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    batching: Batching,
    encode: bool,
    state: Mutex<State>,
    work: Notify,
    settled: Condvar,
}

#[derive(Debug, Default)]
struct State {
    full: VecDeque<Batch>,
    filling: Batch,
    /// When `filling` is exported even if it is not full.
    due: Option<Instant>,
    queued: usize,
    exporting: usize,
}

impl State {
    fn seal(&mut self) {
        if self.due.take().is_some() {
            self.full.push_back(std::mem::take(&mut self.filling));
        }
    }
}

impl Queue {
    pub fn spawn(batching: Batching, target: Target, resource: Resource) -> Result<Self, String> {
        let (encode, state, work, settled) =
            (target.takes_encoded(), Mutex::default(), Notify::new(), Condvar::new());
        let shared = Arc::new(Shared { batching, encode, state, work, settled });
        let (queue, (report, started)) = (Self(Arc::clone(&shared)), mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let run = async move {
            match target.connect(&resource) {
                Ok(exporter) => {
                    drop(report);
                    shared.run(exporter).await;
                }
                Err(error) => drop(report.send(error)),
            }
        };
        let thread = std::thread::Builder::new().name("umcp-spans".into());
        thread.spawn(move || runtime.block_on(run)).map_err(|error| error.to_string())?;
        started.recv().map_or(Ok(queue), Err)
    }
}

impl Shared {
    async fn run(&self, exporter: Exporter) {
        let mut exports = FuturesUnordered::new();
        // Spans lost since exports began to fail. An outage is logged at its start and its end.
        let mut lost = 0;
        loop {
            let due = {
                let mut state = self.state.lock();
                if state.due.is_some_and(|due| due <= Instant::now()) {
                    state.seal();
                }
                while exports.len() < CONCURRENT_EXPORTS
                    && let Some(batch) = state.full.pop_front()
                {
                    state.queued -= batch.len;
                    state.exporting += batch.len;
                    exports.push(self.export(&exporter, batch));
                }
                state.due
            };
            tokio::select! {
                () = self.work.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                Some((count, result)) = exports.next() => {
                    account(count as u64, result, &mut lost);
                    self.state.lock().exporting -= count;
                    self.settled.notify_all();
                }
            }
        }
    }

    async fn export(&self, exporter: &Exporter, batch: Batch) -> (usize, Result<(), String>) {
        let (count, export) = (batch.len, timeout(self.batching.timeout, exporter.export(batch)));
        (count, export.await.unwrap_or_else(|_| Err("the export outlasted OTEL_BSP_EXPORT_TIMEOUT".into())))
    }
}

fn account(count: u64, result: Result<(), String>, lost: &mut u64) {
    match result {
        Ok(()) if *lost > 0 => SpanExportRecovered { lost: std::mem::take(lost) }.emit(),
        Ok(()) => {}
        Err(error) => {
            if *lost == 0 {
                SpanExportFailed { error: &error, count }.emit();
            }
            *lost += count;
            metrics::dropped(Signal::Spans, count);
        }
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let Shared { batching, encode, state, work, .. } = &*self.0;
        let mut state = state.lock();
        if state.queued >= batching.queue {
            drop(state);
            return metrics::dropped(Signal::Spans, 1);
        }
        state.queued += 1;
        state.filling.push(span, *encode);
        let (first, last) = (state.filling.len == 1, state.filling.len == batching.batch);
        if first {
            state.due = Some(Instant::now() + batching.delay);
        }
        if last {
            // The next batch of a busy process will be about as large.
            let size = state.filling.encoded.len();
            state.seal();
            state.filling.encoded.reserve(size + size / 8);
        }
        drop(state);
        if first || last {
            work.notify_one();
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.shutdown_with_timeout(self.0.batching.timeout)
    }

    fn shutdown_with_timeout(&self, patience: Duration) -> OTelSdkResult {
        let mut state = self.0.state.lock();
        state.seal();
        self.0.work.notify_one();
        self.0.settled.wait_while_for(&mut state, |state| state.queued + state.exporting > 0, patience);
        match (state.queued + state.exporting) as u64 {
            0 => Ok(()),
            count => {
                SpanExportFailed { error: "the collector did not take the last spans in time", count }.emit();
                Err(OTelSdkError::Timeout(patience))
            }
        }
    }
}

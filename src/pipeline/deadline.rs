//! Ends a call that shows no life for `timeout`, or that runs past `maxTimeout`.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::{Layer, Stack};
use crate::call::{Call, CallError, Reply};
use crate::config::{Provider, ToolRule};

pub struct Deadline {
    timeout: Duration,
    ceiling: Duration,
}

impl Deadline {
    pub fn new(provider: &Provider, rule: Option<&ToolRule>) -> Self {
        Self { timeout: provider.timeout_for(rule), ceiling: provider.max_timeout }
    }
}

impl Layer for Deadline {
    fn call<'a>(&'a self, call: Call, next: &'a Stack) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let (started, request) = (Instant::now(), call.request.clone());
            let (mut running, mut alive_at) = (next.call(call), started);
            loop {
                let (quiet_until, ceiling) = (alive_at + self.timeout, started + self.ceiling);
                if let Ok(reply) = timeout_at(quiet_until.min(ceiling), &mut running).await {
                    return reply;
                }
                if ceiling < quiet_until {
                    return Err(CallError::Timeout { setting: "maxTimeout", after: self.ceiling });
                }
                match request.sink.last_progress().filter(|progress| *progress > alive_at) {
                    Some(progress) => alive_at = progress,
                    None => return Err(CallError::Timeout { setting: "timeout", after: self.timeout }),
                }
            }
        })
    }
}

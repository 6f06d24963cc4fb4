//! The layers between an agent's request and its provider. Each has the one signature of [`Layer`], and is absent
//! from a stack when it is off.

mod credentials;
mod deadline;
mod observe;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use observe::observe_refusal;

use self::credentials::Rotate;
use self::deadline::Deadline;
use self::observe::Observe;
use crate::call::{Call, Names, Reply};
use crate::config::{self, Config};
use crate::telemetry::ToolMetrics;
use crate::upstream::Provider;
use crate::wire::Object;

/// One step of a call. It may answer by itself, or pass the call to `next` and look at the reply.
pub trait Layer: Send + Sync {
    fn call<'a>(&'a self, call: Call, next: &'a Stack) -> BoxFuture<'a, Reply>;
}

/// What is at the bottom of a stack.
pub trait Endpoint: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Reply>;
}

impl Endpoint for Provider {
    fn call(&self, call: Call) -> BoxFuture<'_, Reply> {
        Box::pin(self.relay(call))
    }
}

/// Layers around an endpoint. Calls borrow it, so nothing is cloned or locked for a call.
#[derive(Clone)]
pub enum Stack {
    Layer(Arc<dyn Layer>, Arc<Stack>),
    Endpoint(Arc<dyn Endpoint>),
}

impl Stack {
    /// `layers` are outermost first.
    pub fn new<const N: usize>(layers: [Option<Arc<dyn Layer>>; N], endpoint: Arc<dyn Endpoint>) -> Self {
        let wrap = |inner, layer| Self::Layer(layer, Arc::new(inner));
        layers.into_iter().flatten().rfold(Self::Endpoint(endpoint), wrap)
    }

    pub fn call(&self, call: Call) -> BoxFuture<'_, Reply> {
        match self {
            Self::Layer(layer, next) => layer.call(call, next),
            Self::Endpoint(endpoint) => endpoint.call(call),
        }
    }
}

fn on(layer: impl Layer + 'static) -> Option<Arc<dyn Layer>> {
    Some(Arc::new(layer))
}

/// Builds the stacks of one provider, and holds what they share.
pub struct Stacks {
    provider: Arc<Provider>,
    /// The provider's settings as they are now. A reload may change its rules and keep its connections.
    rules: Arc<config::Provider>,
    log_arguments: bool,
}

impl Stacks {
    pub fn new(provider: Arc<Provider>, rules: Arc<config::Provider>, config: &Config) -> Self {
        Self { provider, rules, log_arguments: config.logging.arguments }
    }

    pub fn for_tool(&self, names: &Names, _definition: &Object) -> Stack {
        let rule = self.rules.tool(&names.upstream);
        self.build(Some(ToolMetrics::new(self.provider.metrics(), names.public.clone())), rule)
    }

    /// For prompts, resources and all else.
    pub fn for_the_rest(&self) -> Stack {
        self.build(None, None)
    }

    fn build(&self, metrics: Option<ToolMetrics>, rule: Option<&config::ToolRule>) -> Stack {
        let layers = [
            // First, so that refused and cached calls are counted too.
            on(Observe { metrics, log_arguments: self.log_arguments }),
            on(Deadline::new(&self.rules, rule)),
            // Last, so that only a call that goes upstream takes a key.
            on(Rotate(self.provider.credentials().clone())),
        ];
        Stack::new(layers, self.provider.clone())
    }
}

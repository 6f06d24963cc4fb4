//! One provider in the gateway, and the routes to what it lists.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;
use tokio::time::Instant;

use crate::call::{self, Target};
use crate::catalog::naming::Names;
use crate::catalog::{Item, Kind, Listing};
use crate::config::{self, Config, Transport};
use crate::pipeline::{Stack, Stacks};
use crate::telemetry::events::ToolRegistered;
use crate::upstream::{Environment, Provider};
use crate::wire::headers::Mirrors;
use crate::wire::{Object, encode};

/// How long readiness and first lists wait for a provider's first attempt. A child may be downloading itself.
const FIRST_ATTEMPT: Duration = Duration::from_secs(3);
const FIRST_ATTEMPT_OF_A_CHILD: Duration = Duration::from_secs(30);

/// The way to a tool, a prompt, or the rest of a provider.
pub struct Route {
    pub target: Arc<Target>,
    pub stack: Stack,
    pub forward_headers: Arc<[HeaderName]>,
}

/// A tool or a prompt that agents see.
pub struct Entry {
    pub names: call::Names,
    pub route: Arc<Route>,
    /// As the provider lists it.
    pub item: Arc<Item>,
    /// As agents are given it.
    pub definition: Bytes,
}

pub struct Namer {
    tools: Names,
    prompts: Names,
}

impl Default for Namer {
    fn default() -> Self {
        Self { tools: Names::tools(), prompts: Names::prompts() }
    }
}

pub struct Member {
    pub rules: Arc<config::Provider>,
    pub upstream: Arc<Provider>,
    /// For resources, completions and tasks.
    pub route: Arc<Route>,
    /// What the entries were made from.
    pub listing: Option<Arc<Listing>>,
    pub tools: Vec<Arc<Entry>>,
    pub prompts: Vec<Arc<Entry>>,
    /// The lists of the provider that this one replaces, which serve until it has its own.
    inherited: Option<Arc<Listing>>,
    stacks: Stacks,
    started: Instant,
}

/// `rules` without what only the pipeline and the catalog read.
fn way_of_connecting(rules: &config::Provider) -> config::Provider {
    let config::Provider {
        timeout,
        max_timeout,
        required,
        prefix,
        tools,
        deny,
        validate,
        cache,
        rate_limit,
        max_concurrent,
        ..
    } = config::Provider::default();
    config::Provider {
        timeout,
        max_timeout,
        required,
        prefix,
        tools,
        deny,
        validate,
        cache,
        rate_limit,
        max_concurrent,
        ..rules.clone()
    }
}

impl Member {
    pub fn new(
        rules: Arc<config::Provider>,
        before: Option<Self>,
        config: &Config,
        env: &Arc<Environment>,
    ) -> Self {
        let kept =
            before.as_ref().filter(|before| way_of_connecting(&before.rules) == way_of_connecting(&rules));
        let upstream =
            kept.map_or_else(|| Provider::start(rules.clone(), env.clone()), |kept| kept.upstream.clone());
        let stacks = Stacks::new(upstream.clone(), rules.clone(), config);
        let route = Arc::new(Route {
            target: Arc::new(Target {
                provider_id: rules.id.clone(),
                names: None,
                mirrors: Mirrors::default(),
            }),
            stack: stacks.for_the_rest(),
            forward_headers: rules.forward_headers.iter().filter_map(|name| name.parse().ok()).collect(),
        });
        let inherited = before.and_then(|before| before.listing);
        let (tools, prompts, started) = (Vec::new(), Vec::new(), Instant::now());
        Self { rules, upstream, route, listing: None, tools, prompts, inherited, stacks, started }
    }

    pub fn prefix(&self, separator: &str) -> String {
        self.rules.prefix.clone().unwrap_or_else(|| [&*self.rules.category, &self.rules.name].join(separator))
    }

    pub fn is_named(&self) -> bool {
        self.listing.is_some() || self.inherited.is_some()
    }

    /// Until when its first attempt is waited for; `None` once that is over.
    pub fn awaited_until(&self) -> Option<Instant> {
        let is_child = self.rules.transport == Transport::Stdio;
        let until = self.started + if is_child { FIRST_ATTEMPT_OF_A_CHILD } else { FIRST_ATTEMPT };
        (Instant::now() < until && !self.is_named() && !self.upstream.status().is_tried()).then_some(until)
    }

    /// Brings the entries up to the provider's lists. True if those had changed.
    pub fn refresh(&mut self, config: &Config, namer: &Namer) -> bool {
        let Some(listing) = self.upstream.status().listing.or(self.inherited.take()) else { return false };
        if self.listing.as_ref().is_some_and(|old| Arc::ptr_eq(old, &listing)) {
            return false;
        }
        self.tools = self.entries(Kind::Tools, &listing, &self.tools, &namer.tools, config);
        self.prompts = self.entries(Kind::Prompts, &listing, &self.prompts, &namer.prompts, config);
        self.upstream.metrics().set_tools(self.tools.len());
        self.listing = Some(listing);
        true
    }

    /// An entry whose definition is the same is kept, with the state of its layers.
    fn entries(
        &self,
        kind: Kind,
        listing: &Listing,
        old: &[Arc<Entry>],
        names: &Names,
        config: &Config,
    ) -> Vec<Arc<Entry>> {
        let old: HashMap<_, _> = old.iter().map(|entry| (&entry.names.public, entry)).collect();
        let items = listing.items(kind);
        let keys: Vec<_> = items.iter().map(|item| item.key.as_str()).collect();
        let named = items.iter().zip(names.assign(&self.rules, &config.naming.separator, &keys));
        let entry = |(item, public): (&Arc<Item>, Option<Arc<str>>)| {
            let public = public?;
            Some(match old.get(&public) {
                Some(&same) if same.item == *item => same.clone(),
                _ => {
                    self.entry(kind, item, call::Names { public, upstream: item.key.as_str().into() }).into()
                }
            })
        };
        named.filter_map(entry).collect()
    }

    fn entry(&self, kind: Kind, item: &Arc<Item>, names: call::Names) -> Entry {
        let provider_id = self.rules.id.clone();
        let mut definition: Object = item.definition.clone().with("name", encode(&*names.public));
        let mut stack = self.route.stack.clone();
        if kind == Kind::Tools {
            ToolRegistered { final_name: &names.public, provider_id: &provider_id, upstream_name: &item.key }
                .emit();
            if let Some(description) = self.rules.tool(&item.key).and_then(|rule| rule.description.as_ref()) {
                definition.set("description", encode(description));
            }
            stack = self.stacks.for_tool(&names, &item.definition);
        }
        let target =
            Arc::new(Target { provider_id, names: Some(names.clone()), mirrors: item.mirrors.clone() });
        let route = Arc::new(Route { target, stack, forward_headers: self.route.forward_headers.clone() });
        Entry { names, route, item: item.clone(), definition: Bytes::copy_from_slice(&definition.to_bytes()) }
    }
}

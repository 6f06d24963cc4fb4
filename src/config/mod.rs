//! The configuration: its types, the layers it is read from, and the checks it must pass.
//!
//! The doc comments on the types are also the descriptions in `umcp schema`.

mod provider;
mod rules;
mod settings;
mod units;
mod value;

pub use provider::{Grant, Isolation, OAuth, Pattern, Protocol, Provider, RestOn, Rotation, Tls, Transport};
pub use rules::{CacheRule, RateLimit, ToolCache, ToolRule};
pub use settings::{
    Admin, Auth, Cache, Config, DebugSocket, Debugging, Logging, Naming, Server, ServerTransport,
};
pub use value::{Hidden, Value};

//! `umcp demo`: the real sidecar in front of the built-in upstreams.

use super::{AddressFlags, Failure, output, serve};
use crate::config::{self, Auth, Format};
use crate::demo::{self, Addresses};
use crate::telemetry::events::ConfigInvalid;
use crate::telemetry::tap;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: AddressFlags,
    #[arg(from_global)]
    server_log_level: Option<config::McpLogLevel>,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let text = demo::start().await?;
    let config = config::load_text(&text, Format::Jsonc, &args.address.overrides(args.server_log_level))
        .inspect_err(|error| ConfigInvalid { config_path: &error.path, details: &error.details() }.emit())?;
    if config.server.transport == config::ServerTransport::Http {
        let needs_token = matches!(config.server.auth, Some(Auth::Bearer(_)));
        let events = tap::listen();
        tokio::spawn(async move { output::line(Addresses::once_listening(events).await.tour(needs_token)) });
    }
    serve::serve(config, None).await
}

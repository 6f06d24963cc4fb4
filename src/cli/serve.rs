//! `umcp serve`: the life of the sidecar.

use super::{AddressFlags, ConfigFlags, Failure, load_config};
use crate::config::{Config, Source};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub config: ConfigFlags,
    #[command(flatten)]
    pub address: AddressFlags,
}

impl Args {
    pub fn source(&self) -> Source {
        let Source { path, overrides } = self.config.source();
        Source { path, overrides: self.address.overrides(overrides.server_log_level) }
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let source = args.source();
    let loaded = load_config(&source)?;
    // With the path fixed, a reload never creates the default file anew.
    serve(loaded.config, Some(Source { path: Some(loaded.path), ..source })).await
}

/// Serves `config` until a signal, and reloads it from `source` if there is one.
pub async fn serve(_config: Config, _source: Option<Source>) -> Result<(), Failure> {
    Err(Failure::new("serving is not implemented yet"))
}

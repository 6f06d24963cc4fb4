//! `umcp dry-run`: connects to every provider and prints the tools that would be served.

use super::{ConfigFlags, Failure, load_config};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub config: ConfigFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    load_config(&args.config.source())?;
    Err(Failure::new("dry-run is not implemented yet"))
}

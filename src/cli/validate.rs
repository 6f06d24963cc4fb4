//! `umcp validate`: checks the config and that its secrets are readable, with no network.

use super::{Failure, load_config, output};
use crate::config::Source;

pub fn run(source: &Source) -> Result<(), Failure> {
    let loaded = load_config(source)?;
    output::line(format_args!("Config is valid: {}", loaded.path.display()))
}

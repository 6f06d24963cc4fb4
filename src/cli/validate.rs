//! `umcp validate`: checks the config and that its secrets are readable, with no network.

use super::flags::rejected;
use super::{Failure, load_config, lock, output};
use crate::config::{Auth, Config, ConfigError, Fault, Loaded, Source};
use crate::credentials::{Credentials, Inbound};
use crate::net;

pub fn run(source: &Source) -> Result<(), Failure> {
    let Loaded { config, path, .. } = load_config(source)?;
    let mut faults = unreadable(&config);
    faults.extend(lock::in_force(&config, &path).err().into_iter().flat_map(|error| error.faults));
    if !faults.is_empty() {
        return Err(rejected(ConfigError { path, faults }));
    }
    output::line(format_args!("Config is valid: {}", path.display()))
}

fn unreadable(config: &Config) -> Vec<Fault> {
    let mut faults = Vec::new();
    if let Some(Auth::Bearer(token)) = &config.server.auth {
        faults.extend(Inbound::load(token).err().map(|error| Fault::new(error.setting, error.problem)));
    }
    for providers in config.providers.chunk_by(|a, b| a.category == b.category) {
        for (index, provider) in providers.iter().enumerate() {
            let at = |key: &str| format!("categories.{}.providers[{index}].{key}", provider.category);
            faults.extend(
                Credentials::load(provider).err().map(|error| Fault::new(at(&error.setting), error.problem)),
            );
            faults.extend(
                net::check_files(provider).err().map(|error| Fault::new(at("tls"), error.to_string())),
            );
        }
    }
    faults
}

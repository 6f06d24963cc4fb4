//! Events about keys, which are only ever named by index and mask.

use std::time::Duration;

use crate::telemetry::metrics;

events! {
    /// A pool of two or more supplied the header or variable `key`; `index` counts from 0.
    EnvRotated<'a>: Info, "env.rotated", "Rotated env key using round-robin" {
        provider_id: &'a str,
        key: &'a str,
        index: usize,
        total: usize,
        masked: &'a str,
    }

    /// A secret's file or folder changed, and now holds `total` values.
    SecretReloaded<'a>: Info, "secret.reloaded", "Reloaded secret" {
        provider_id: &'a str,
        key: &'a str,
        total: usize,
    } moves |event| metrics::secret_reloaded(event.provider_id, true);

    /// An upstream refused a key, which no call uses for `forMs`.
    CredentialRested<'a>: Warn, "credential.rested", "Resting a refused credential" {
        provider_id: &'a str,
        key: &'a str,
        index: usize,
        masked: &'a str,
        reason: &'a str,
        for_ms: Duration,
    }
}

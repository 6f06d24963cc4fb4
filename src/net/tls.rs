//! A provider's TLS settings, rebuilt whenever its certificate files change.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, WantsVerifier};

use super::Error;
use super::trust::Trust;
use crate::config;
use crate::telemetry::events::{TlsReloadFailed, TlsReloaded};

pub struct Tls {
    provider_id: Arc<str>,
    paths: config::Tls,
    /// Counts the changes. A connection made under an earlier count takes no new request.
    generation: AtomicU64,
    state: Mutex<Option<State>>,
}

struct State {
    /// What was last read, usable or not, so that each change is reported once.
    seen: Result<Files, Error>,
    good: Settings,
}

#[derive(Clone)]
pub struct Settings {
    pub upstream: Arc<ClientConfig>,
    /// For a proxy that is itself reached over TLS: HTTP/1.1 only, and no client certificate.
    pub proxy: Arc<ClientConfig>,
    pub generation: u64,
}

/// Checks that a provider's `tls` files can be read and belong together, without using the network.
pub fn check_files(provider: &config::Provider) -> Result<(), Error> {
    provider.tls.as_ref().map_or(Ok(()), |paths| Files::read(paths)?.settings(paths, 0).map(drop))
}

impl Tls {
    /// Reads nothing yet: a provider without https never loads a certificate.
    pub fn new(provider: &config::Provider) -> Self {
        let paths = provider.tls.clone().unwrap_or_default();
        Self {
            provider_id: provider.id.clone(),
            paths,
            generation: AtomicU64::new(0),
            state: Mutex::new(None),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// The settings that the files give now, or the last good ones.
    pub fn current(&self) -> Result<Settings, Error> {
        let mut state = self.state.lock();
        let files = Files::read(&self.paths);
        let Some(state) = &mut *state else {
            let files = files?;
            let good = files.settings(&self.paths, 0)?;
            *state = Some(State { seen: Ok(files), good: good.clone() });
            return Ok(good);
        };
        if files != state.seen {
            let (provider_id, next) = (&*self.provider_id, state.good.generation + 1);
            match files.as_ref().map_err(Error::clone).and_then(|files| files.settings(&self.paths, next)) {
                Ok(settings) => {
                    state.good = settings;
                    self.generation.store(next, Ordering::Relaxed);
                    TlsReloaded { provider_id }.emit();
                }
                Err(error) => TlsReloadFailed { provider_id, error: &error.to_string() }.emit(),
            }
            state.seen = files;
        }
        Ok(state.good.clone())
    }

    /// Notices changed files while no new connection is being made.
    pub fn refresh(&self) {
        let in_use = self.state.lock().is_some();
        if in_use {
            let _ = self.current();
        }
    }
}

/// The content of each file; empty where none is configured.
#[derive(PartialEq)]
struct Files {
    ca: Vec<u8>,
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    fn read(paths: &config::Tls) -> Result<Self, Error> {
        let read = |path: Option<&Path>| {
            let Some(path) = path else { return Ok(Vec::new()) };
            let content = std::fs::read(path).map_err(|error| unusable(path, error))?;
            Ok(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).to_vec())
        };
        let (ca, cert, key) = (paths.ca.as_deref(), paths.cert.as_deref(), paths.key.as_deref());
        Ok(Self { ca: read(ca)?, cert: read(cert)?, key: read(key)? })
    }

    fn settings(&self, paths: &config::Tls, generation: u64) -> Result<Settings, Error> {
        let trust = match &paths.ca {
            Some(path) => {
                Trust::with(certificates(path, &self.ca)?).map_err(|error| unusable(path, error))?
            }
            None => Trust::system(),
        };
        let builder = builder().dangerous().with_custom_certificate_verifier(Arc::new(trust));
        let proxy = builder.clone().with_no_client_auth();
        let mut upstream = match paths.cert.as_ref().zip(paths.key.as_ref()) {
            None => builder.with_no_client_auth(),
            Some((cert_path, key_path)) => {
                let chain = certificates(cert_path, &self.cert)?;
                // The parser's own message may quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(&self.key)
                    .map_err(|_| unusable(key_path, "it holds no unencrypted PEM private key"))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| match error {
                    rustls::Error::InconsistentKeys(_) => {
                        unusable(key_path, format_args!("it is not the key of {}", cert_path.display()))
                    }
                    rustls::Error::InvalidCertificate(_) => unusable(cert_path, error),
                    _ => unusable(key_path, error),
                })?
            }
        };
        upstream.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Settings { upstream: Arc::new(upstream), proxy: Arc::new(proxy), generation })
    }
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    builder.with_safe_default_protocol_versions().expect("the default provider speaks the default versions")
}

fn certificates(path: &Path, content: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(content).collect::<Result<Vec<_>, pem::Error>>() {
        Ok(all) if all.is_empty() => Err(unusable(path, "it holds no PEM certificate")),
        Ok(all) => Ok(all),
        Err(_) => Err(unusable(path, "its PEM is damaged or incomplete")),
    }
}

fn unusable(path: &Path, cause: impl ToString) -> Error {
    Error::TlsFile { path: path.to_owned(), cause: cause.to_string() }
}

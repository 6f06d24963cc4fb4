//! Builds the OTLP exporter, over HTTP or gRPC, with the TLS settings that the library leaves unread.

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter as _;

use super::batch::{self, Batch};
use super::settings::Variable;

type Failure = Box<dyn Error>;

/// The collector that spans go to.
pub struct Target {
    pub endpoint: Variable,
    grpc: bool,
}

/// The contents of the PEM files that the variables name.
struct Tls {
    /// Trusted in place of the system's roots.
    ca: Option<Vec<u8>>,
    /// A client certificate and its key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Target {
    pub fn new(endpoint: Variable) -> Self {
        let protocol = Variable::otlp("PROTOCOL").filter(|protocol| !protocol.is("http/protobuf"));
        if let Some(other) = protocol.as_ref().filter(|protocol| !protocol.is("grpc")) {
            other.ignore("http/protobuf or grpc");
        }
        Self { endpoint, grpc: protocol.is_some_and(|protocol| protocol.is("grpc")) }
    }

    pub fn protocol(&self) -> &'static str {
        if self.grpc { "grpc" } else { "http/protobuf" }
    }

    /// Whether spans can be encoded ahead: only an HTTP body that is not compressed can be added to.
    pub fn takes_encoded(&self) -> bool {
        !self.grpc && Variable::otlp("COMPRESSION").is_none_or(|compression| compression.is("none"))
    }

    /// Must be called inside the runtime that will drive the exports. No connection is made before the first.
    pub fn connect(self, resource: &Resource) -> Result<Exporter, String> {
        let mut exporter = self.build().map_err(|error| with_causes(&*error))?;
        exporter.set_resource(resource);
        Ok(Exporter(exporter))
    }

    fn build(&self) -> Result<SpanExporter, Failure> {
        let Variable { name, value } = &self.endpoint;
        let secure = match value.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("https") => true,
            Some("http") => false,
            None if self.grpc => !Variable::otlp("INSECURE").is_some_and(|insecure| insecure.is("true")),
            _ => return Err(format!("{name} must start with http:// or https://").into()),
        };
        let tls = secure.then(Tls::read).transpose()?;
        if self.grpc { grpc(tls) } else { http(tls) }
    }
}

impl Tls {
    fn read() -> Result<Self, Failure> {
        let file = |setting| {
            let Some(Variable { name, value }) = Variable::otlp(setting) else { return Ok(None) };
            match std::fs::read(&value) {
                Ok(pem) if memchr::memmem::find(&pem, b"-----BEGIN ").is_some() => Ok(Some(pem)),
                Ok(_) => Err(format!("{name}: {value} is not a PEM file")),
                Err(error) => Err(format!("{name}: cannot read {value}: {error}")),
            }
        };
        let (certificate, key) = (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?);
        if certificate.is_some() != key.is_some() {
            return Err("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY, or neither".into());
        }
        Ok(Self { ca: file("CERTIFICATE")?, identity: certificate.zip(key) })
    }
}

fn grpc(tls: Option<Tls>) -> Result<SpanExporter, Failure> {
    let builder = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
    let Some(Tls { ca, identity }) = tls else { return Ok(builder.build()?) };
    let mut config = match ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
        None => ClientTlsConfig::new().with_enabled_roots(),
    };
    if let Some((certificate, key)) = identity {
        config = config.identity(Identity::from_pem(certificate, key));
    }
    Ok(builder.with_tls_config(config).build()?)
}

fn http(tls: Option<Tls>) -> Result<SpanExporter, Failure> {
    let timeout =
        Duration::from_millis(Variable::otlp("TIMEOUT").and_then(Variable::number).unwrap_or(10_000));
    // A redirect could carry the collector's key, in a header of any name, to another host.
    let mut client = reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
    // Plain HTTP needs no roots, and loading the system's costs memory and fails where there are none.
    let Tls { ca, identity } = tls.unwrap_or(Tls { ca: Some(Vec::new()), identity: None });
    if let Some(ca) = ca {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&ca)?);
    }
    if let Some((certificate, key)) = identity {
        client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    let builder = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
    Ok(builder.with_http_client(Splicing(client.build()?)).build()?)
}

pub struct Exporter(SpanExporter);

/// What an export and the HTTP client beneath the library tell each other.
struct Underway {
    encoded: Vec<u8>,
    /// Why the last request got no response; the library says only "network error".
    failure: Cell<Option<String>>,
}

tokio::task_local! {
    static UNDERWAY: Underway;
}

impl Exporter {
    pub async fn export(&self, batch: Batch) -> Result<(), String> {
        let export = async {
            let result = self.0.export(batch.plain).await;
            result.map_err(|error| UNDERWAY.with(|export| export.failure.take()).unwrap_or(error.to_string()))
        };
        UNDERWAY.scope(Underway { encoded: batch.encoded, failure: Cell::new(None) }, export).await
    }
}

/// Sends the library's requests with the batch's encoded spans added.
#[derive(Debug)]
struct Splicing(reqwest::Client);

#[async_trait::async_trait]
impl HttpClient for Splicing {
    async fn send_bytes(
        &self,
        mut request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        UNDERWAY.try_with(|export| {
            if !export.encoded.is_empty() {
                *request.body_mut() = batch::splice(request.body(), &export.encoded).into();
            }
        })?;
        let response = self.0.send_bytes(request).await;
        UNDERWAY.try_with(|export| {
            export.failure.set(response.as_ref().err().map(|error| with_causes(&**error)))
        })?;
        response
    }
}

fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

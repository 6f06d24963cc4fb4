//! An OTLP receiver on loopback, for HTTP and gRPC, in the clear or with mutual TLS.

use std::convert::Infallible;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

/// What one export held.
pub struct Export {
    pub path: String,
    pub headers: HeaderMap,
    pub resources: Vec<ResourceSpans>,
}

pub struct Collector {
    pub url: String,
    pub exports: Arc<Mutex<Vec<Export>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    pub fn start(tls: Option<TlsAcceptor>) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let exports = Arc::<Mutex<Vec<Export>>>::default();
        let store = Arc::clone(&exports);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = match &tls {
                    Some(tls) => match tls.accept(stream).await {
                        Ok(stream) => Either::Left(stream),
                        Err(_) => continue,
                    },
                    None => Either::Right(stream),
                };
                let store = Arc::clone(&store);
                let service = hyper::service::service_fn(move |request| receive(request, Arc::clone(&store)));
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service).into_owned());
            }
        });
        Self { url, exports, _runtime: runtime }
    }

    /// Takes the spans so far, those of kind CLIENT first.
    pub fn spans(&self) -> Vec<Span> {
        let resources =
            std::mem::take(&mut *self.exports.lock()).into_iter().flat_map(|export| export.resources);
        let scopes = resources.flat_map(|resource| resource.scope_spans);
        let mut spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
        spans.sort_by_key(|span| std::cmp::Reverse(span.kind));
        spans
    }
}

async fn receive(
    request: Request<Incoming>,
    store: Arc<Mutex<Vec<Export>>>,
) -> http::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (head, body) = request.into_parts();
    let content_type = head.headers["content-type"].clone();
    // A gRPC message follows a flag and its length.
    let framing = if content_type == "application/grpc" { 5 } else { 0 };
    let mut message = body.collect().await.unwrap().to_bytes()[framing..].to_vec();
    if ["content-encoding", "grpc-encoding"].iter().any(|name| head.headers.contains_key(*name)) {
        let packed = std::mem::take(&mut message);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut message).unwrap();
    }
    let resources = ExportTraceServiceRequest::decode(&message[..]).unwrap().resource_spans;
    let status = if head.uri.path().starts_with("/refuses") { 401 } else { 200 };
    store.lock().push(Export { path: head.uri.path().into(), headers: head.headers, resources });
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body = Full::from(vec![0; framing]).with_trailers(std::future::ready(Some(Ok(trailers))));
    Response::builder().status(status).header("content-type", content_type).body(body)
}

/// Accepts only clients of a new CA, and writes what one needs to `ca.pem`, `cert.pem` and `key.pem`.
pub fn mutual_tls(folder: &Path) -> TlsAcceptor {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(rcgen::DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
    for (name, pem) in [("ca.pem", ca.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())] {
        std::fs::write(folder.join(name), pem).unwrap();
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ca.der().clone()).unwrap();
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&crypto));
    let mut config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![cert.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

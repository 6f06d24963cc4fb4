//! Makes one connection: DNS, TCP, a proxy's tunnel, TLS and the HTTP handshake, timing each.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::Url;

use super::error::{cause, chain};
use super::http1::Http1;
use super::http2::Http2;
use super::pool::{Connection, Key};
use super::proxy::Proxy;
use super::tls::Tls;
use super::{Error, Payload, Target};

/// For all the steps together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// Keeps a silent stream open through NATs, and finds a peer that vanished.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
pub type Io = Box<dyn Stream>;

/// How long each step took, if it was needed and succeeded.
#[derive(Clone, Copy, Default)]
pub struct Timings {
    pub dns: Option<Duration>,
    pub connect: Option<Duration>,
    pub tls: Option<Duration>,
}

pub struct Dial<'a> {
    pub tls: &'a Tls,
    pub deadline: Instant,
    pub timings: &'a mut Timings,
}

impl Dial<'_> {
    pub async fn open(mut self, target: &Target, proxy: Option<&Proxy>) -> Result<Connection, Error> {
        let url = target.url();
        let settings = (url.scheme() == "https").then(|| self.tls.current()).transpose()?;
        let mut io = match proxy {
            Some(proxy) => self.reach(proxy).await?,
            None => self.tcp(url).await?,
        };
        let mut key = Key { origin: target.0.origin.clone(), generation: self.tls.generation() };
        let failed = |cause| Error::Connect { address: address(url), cause };
        if let Some(settings) = &settings {
            if let Some(proxy) = proxy {
                io = self.step(tunnel(io, url, proxy)).await.map_err(|cause| proxy.error(cause))??;
            }
            let started = Instant::now();
            let stream = self.secure(io, url, settings.upstream.clone()).await?;
            self.timings.tls = Some(started.elapsed());
            key.generation = settings.generation;
            if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                let opened = self.step(Http2::open(Box::new(stream), key)).await;
                return opened.map(Connection::Http2).map_err(|cause| tls_error(url, cause));
            }
            io = Box::new(stream);
        }
        let forwarded = proxy.is_some() && settings.is_none();
        self.step(Http1::open(io, key, forwarded)).await.map(Connection::Http1).map_err(failed)
    }

    /// Runs one step within what is left of the deadline. An error is its cause, in words.
    async fn step<T, E>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T, String>
    where
        E: std::error::Error + 'static,
    {
        match timeout_at(self.deadline, step).await {
            Ok(result) => result.map_err(|error| explain(&error)),
            Err(_) => Err(format!("timed out after {} s", CONNECT_TIMEOUT.as_secs())),
        }
    }

    async fn reach(&mut self, proxy: &Proxy) -> Result<Io, Error> {
        let url = proxy.url()?;
        let io = self.tcp(url).await.map_err(|error| proxy.error(error))?;
        if url.scheme() == "http" {
            return Ok(io);
        }
        let config = self.tls.current()?.proxy;
        Ok(Box::new(self.secure(io, url, config).await.map_err(|error| proxy.error(error))?))
    }

    async fn tcp(&mut self, url: &Url) -> Result<Io, Error> {
        let started = Instant::now();
        let found = self.step(tokio::net::lookup_host(address(url))).await;
        let found: Vec<_> =
            found.map_err(|cause| Error::Dns { host: host(url).to_owned(), cause })?.collect();
        self.timings.dns = url.domain().map(|_| started.elapsed());

        let started = Instant::now();
        let stream = self.step(first_to_answer(found)).await;
        let stream = stream.map_err(|cause| Error::Connect { address: address(url), cause })?;
        self.timings.connect = Some(started.elapsed());
        Ok(Box::new(stream))
    }

    async fn secure(&mut self, io: Io, url: &Url, config: Arc<ClientConfig>) -> Result<TlsStream<Io>, Error> {
        let name = ServerName::try_from(host(url).to_owned()).map_err(|error| tls_error(url, error))?;
        self.step(TlsConnector::from(config).connect(name, io)).await.map_err(|cause| tls_error(url, cause))
    }
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut failure = None;
    let mut attempts = FuturesUnordered::new();
    let mut waiting = addresses.into_iter();
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => {
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
                return Ok(stream);
            }
            // A refusal says more than an address family that this machine cannot reach.
            Ok(Some(Err(error))) if error.kind() == io::ErrorKind::ConnectionRefused => failure = Some(error),
            Ok(Some(Err(error))) => failure = failure.or(Some(error)),
            Ok(None) => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            Err(_) => {}
        }
    }
}

/// Asks the proxy for a tunnel. The inner error is its refusal.
async fn tunnel(io: Io, url: &Url, proxy: &Proxy) -> hyper::Result<Result<Io, Error>> {
    let mut request = Request::connect(address(url)).header(HOST, address(url));
    if let Some(basic) = &proxy.basic {
        request = request.header(PROXY_AUTHORIZATION, &basic.header);
    }
    let request = match request.body(Payload::default()) {
        Ok(request) => request,
        Err(error) => return Ok(Err(proxy.error(error))),
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Ok(Err(proxy.refusal(response.status())));
    }
    Ok(Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?))))
}

/// Whether the server turned down our certificate. Under TLS 1.3 that shows only at the first read, but the
/// server has then read no request.
pub fn is_certificate_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
    use AlertDescription::*;
    matches!(
        rustls_error(error),
        Some(rustls::Error::AlertReceived(
            CertificateRequired
                | BadCertificate
                | UnsupportedCertificate
                | CertificateRevoked
                | CertificateExpired
                | CertificateUnknown
                | UnknownCA
        ))
    )
}

fn rustls_error<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    chain(error).find_map(|error| error.downcast_ref())
}

/// The cause, and for the common TLS mistakes the setting to look at.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let hint = match rustls_error(error) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            " (no trusted authority signed its certificate; name a private one in tls.ca)"
        }
        Some(rustls::Error::InvalidMessage(_)) => " (the port may speak plain HTTP; try http://)",
        _ if is_certificate_refusal(error) => {
            " (it wants a valid client certificate; see tls.cert and tls.key)"
        }
        _ => "",
    };
    cause(error) + hint
}

pub fn tls_error(url: &Url, cause: impl ToString) -> Error {
    Error::Tls { host: host(url).to_owned(), cause: cause.to_string() }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// `host:port`, also when the port is the scheme's default.
pub fn address(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

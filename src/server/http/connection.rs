//! One agent's connection, and the limit on its time to send the head of a request.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::Endpoint;
use crate::server::Server;
use crate::telemetry::events::ServerHttpError;

/// The most that a connection buffers in each direction, and so the largest head of a request.
const BUFFER: usize = 256 * 1024;
/// An agent that takes none of its response for this long is dropped, so that it holds no memory for ever.
const STALL: Duration = Duration::from_secs(120);

const IDLE: u8 = 0;
const IN_HEAD: u8 = 1;
const BUSY: u8 = 2;

pub async fn serve(endpoint: Arc<Endpoint>, stream: TcpStream, peer: SocketAddr) {
    let socket = SockRef::from(&stream);
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL / 2));
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(STALL));

    let (phase, endpoint) = (&AtomicU8::new(IN_HEAD), &*endpoint);
    let stream = Timed { stream, phase, limit: endpoint.server.settings.request_timeout, deadline: None };
    let service = service_fn(|request| async move {
        phase.store(BUSY, Relaxed);
        let mut response = endpoint.handle(request, peer).await;
        if endpoint.server.is_leaving() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        phase.store(IDLE, Relaxed);
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.header_read_timeout(None).max_buf_size(BUFFER).auto_date_header(false);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // Behind a load balancer, a connection that is kept through the drain would bring calls that must be refused.
    let Server { settings, draining, .. } = &*endpoint.server;
    let retires = !settings.shutdown_delay.is_zero() && !draining.is_cancelled();
    let closing = if retires { draining } else { &endpoint.closing };
    let ended = tokio::select! {
        biased;
        ended = &mut connection => ended,
        () = closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    // An agent that hangs up is cancelling, which is no error.
    if let Some(error) = ended.err().filter(hyper::Error::is_parse) {
        ServerHttpError { message: &format!("a request from {peer} is not valid HTTP/1.1: {error}") }.emit();
    }
}

/// Times a request's head from its first byte. hyper's own timeout runs between requests too, and closing a connection
/// that an agent is about to use again would fail that call.
struct Timed<'a> {
    stream: TcpStream,
    phase: &'a AtomicU8,
    limit: Duration,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Timed<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (read, limit) = (Pin::new(&mut self.stream).poll_read(cx, buffer), self.limit);
        if self.phase.load(Relaxed) != IN_HEAD {
            self.deadline = None;
            if read.is_ready() {
                let _ = self.phase.compare_exchange(IDLE, IN_HEAD, Relaxed, Relaxed);
            }
        } else if read.is_pending()
            && self.deadline.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for Timed<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

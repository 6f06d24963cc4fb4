//! Serves one agent on stdin and stdout. Nothing but protocol is written there.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::accept::{Received, no_batches};
use super::cancels::Cancels;
use super::replies::{Out, Replies};
use super::session::{Handshake, Session};
use super::{Origin, Server};
use crate::call::pipe::{LineReader, write_lines};
use crate::telemetry::events::Hop;
use crate::wire::lines::Line;
use crate::wire::message::{self, Parsed};
use crate::wire::sse::TooLarge;
use crate::wire::{Message, Method, Rope, RpcError};

/// How many messages may wait for the agent to read them.
const QUEUE: usize = 64;

pub struct Endpoint {
    /// Cancelled when the agent has closed its side.
    pub closed: CancellationToken,
    finishing: CancellationToken,
    writer: tokio::task::JoinHandle<()>,
}

/// A pipe or a socket is polled, which is far cheaper than the thread that a file or a terminal needs.
fn pollable(stream: impl AsFd) -> io::Result<Option<std::fs::File>> {
    let file = std::fs::File::from(stream.as_fd().try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    (kind.is_fifo() || kind.is_socket())
        .then(|| Ok(rustix::io::ioctl_fionbio(&file, true).map(|()| file)?))
        .transpose()
}

impl Endpoint {
    pub fn start(server: Arc<Server>) -> io::Result<Self> {
        let stdin: Box<dyn AsyncRead + Send + Unpin> = match pollable(io::stdin())? {
            Some(file) => Box::new(pipe::Receiver::from_file_unchecked(file)?),
            None => Box::new(tokio::io::stdin()),
        };
        let stdout: Box<dyn AsyncWrite + Send + Unpin> = match pollable(io::stdout())? {
            Some(file) => Box::new(pipe::Sender::from_file_unchecked(file)?),
            None => Box::new(tokio::io::stdout()),
        };
        let ((out, mut messages), closed, finishing) =
            (mpsc::channel(QUEUE), CancellationToken::new(), CancellationToken::new());
        let mut lines = LineReader::new(stdin, server.settings.max_message_size, server.budget.clone());
        let mut peer =
            Peer { server, out, session: None, cancels: Arc::default(), streams: TaskTracker::new() };
        let (read_ended, write_ended) = (closed.clone().drop_guard(), closed.clone().drop_guard());
        tokio::spawn(finishing.clone().run_until_cancelled_owned(async move {
            let _ended = read_ended;
            while let Some(line) = lines.next().await {
                peer.take(line).await;
            }
            // Running calls finish, but none of their questions can be answered any more.
            peer.session.iter().for_each(|session| session.mute());
            peer.server.parked.close();
        }));
        let writer = tokio::spawn(async move {
            let _ended = write_ended;
            let _ = write_lines(&mut messages, stdout).await;
        });
        Ok(Self { closed, finishing, writer })
    }

    /// Reads no more, and returns when all that was answered is written.
    pub async fn finish(self) {
        self.finishing.cancel();
        let _ = self.writer.await;
    }
}

fn leaving(message: Rope) -> Rope {
    Hop::ToAgent.carries_rope(&message, None);
    message
}

struct Peer {
    server: Arc<Server>,
    out: mpsc::Sender<Rope>,
    session: Option<Arc<Session>>,
    /// Of modern requests.
    cancels: Arc<Cancels>,
    streams: TaskTracker,
}

impl Peer {
    async fn take(&mut self, line: Line) {
        let replies = match line {
            Line::Whole(line) => self.accept(&line),
            Line::TooLong { head, tail } => {
                let error =
                    RpcError::invalid_request(TooLarge(self.server.settings.max_message_size).to_string());
                Replies::error(
                    message::id_at_ends(&head, &tail).as_ref(),
                    &error,
                    StatusCode::PAYLOAD_TOO_LARGE,
                )
            }
        };
        match replies {
            Replies::Ready(None) => {}
            Replies::Ready(Some(out)) => drop(self.out.send(leaving(out.into_message())).await),
            replies => self.forward(replies.map(Out::into_message)),
        }
    }

    fn forward(&self, messages: impl Stream<Item = Rope> + Send + 'static) {
        let out = self.out.clone();
        self.streams.spawn(async move {
            let mut messages = std::pin::pin!(messages);
            while let Some(message) = messages.next().await {
                if out.send(leaving(message)).await.is_err() {
                    break;
                }
            }
        });
    }

    fn accept(&mut self, line: &bytes::Bytes) -> Replies {
        Hop::FromAgent.carries(line, None);
        let (server, origin) = (self.server.clone(), Origin::default());
        match (message::parse(line), self.session.clone()) {
            (Err(malformed), _) => {
                Replies::error(malformed.id.as_ref(), &malformed.error, StatusCode::BAD_REQUEST)
            }
            (Ok(Parsed::Batch(batch)), Some(session)) => server.accept_batch(batch, &origin, &session),
            (Ok(Parsed::Batch(_)), None) => Replies::error(None, &no_batches(), StatusCode::BAD_REQUEST),
            (Ok(Parsed::One(Message::Request { id, method, params })), _) => {
                let request = Received::new(id, method, params, &origin);
                self.request(request)
                    .unwrap_or_else(|(request, error)| request.refuse(&error, StatusCode::BAD_REQUEST))
            }
            (Ok(Parsed::One(message)), session) => {
                if let Message::Notification { method, params } = &message {
                    match (method.as_str(), &session) {
                        ("notifications/cancelled", _) => self.cancels.cancel(params),
                        ("notifications/initialized", Some(session)) => self.initialized(session),
                        _ => {}
                    }
                }
                session.map_or(Replies::Ready(None), |session| server.accept(Ok(message), origin, &session))
            }
        }
    }

    fn request(&mut self, request: Received) -> Result<Replies, (Box<Received>, RpcError)> {
        let (server, limit) = (&self.server, self.server.settings.max_connections);
        let session = match (request.method, &self.session) {
            _ if self.streams.len() >= limit => Err(RpcError::invalid_request(format!(
                "{limit} requests are open, the limit (server.maxConnections)"
            ))),
            _ if request.is_modern => {
                return Ok(server.start_modern(request, Origin::default(), Some(&self.cancels)));
            }
            (Method::Initialize, None) => Handshake::of(&request.params)
                .map(|handshake| self.session.insert(Session::new(String::new(), handshake)).clone()),
            (Method::Initialize, Some(_)) => {
                Err(RpcError::invalid_request("the session is already initialized"))
            }
            (_, Some(session)) => Ok(session.clone()),
            (Method::Ping, None) => {
                let pong = message::response(Some(&request.id), Ok(&Default::default()));
                return Ok(Replies::Ready(Some(Out::Last(pong, StatusCode::OK))));
            }
            (_, None) => Err(RpcError::invalid_request(
                "send initialize first, or the _meta of protocol version 2026-07-28",
            )),
        };
        match session {
            Ok(session) => Ok(server.start_legacy(request, Origin::default(), &session)),
            Err(error) => Err((Box::new(request), error)),
        }
    }

    /// From here on the shared children are this agent's, and those that want its roots may ask again.
    fn initialized(&self, session: &Arc<Session>) {
        if self.server.gateway.env.sole_agent.set(session.shared.clone()).is_ok() {
            self.forward(session.clone().stream(&self.server));
            if session.capabilities.abilities.roots {
                self.server
                    .gateway
                    .providers()
                    .iter()
                    .for_each(|provider| provider.roots_changed(&session.shared));
            }
        }
    }
}

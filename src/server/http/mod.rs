//! The streamable HTTP endpoint, for both eras.

mod body;
mod connection;
mod door;
mod handler;
mod response;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::door::Door;
use super::Server;
use super::sessions::Sessions;
use crate::credentials::SecretError;
use crate::telemetry::events::ServerHttpError;

/// How many connections over the limit are told so at once. Further ones wait in the kernel's queue.
const MAX_REFUSALS: usize = 1024;
/// How long such a connection has to send its request and read the refusal.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Endpoint {
    server: Arc<Server>,
    door: Door,
    sessions: Sessions,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Endpoint {
    pub fn new(server: Arc<Server>) -> Result<Arc<Self>, SecretError> {
        Ok(Arc::new(Self {
            door: Door::new(&server.settings)?,
            sessions: Sessions::new(server.settings.max_sessions),
            server,
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        }))
    }

    /// It listens through the drain, since running calls may need the agent's answers and cancellations.
    pub fn start(self: &Arc<Self>, listener: TcpListener) {
        let endpoint = self.clone();
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(async move {
            let expire = endpoint.sessions.expire(endpoint.server.settings.session_idle_timeout);
            tokio::join!(endpoint.accept(listener), endpoint.door.watch(), expire);
        }));
    }

    /// Takes no more connections, and returns when each open one has sent its last response.
    pub async fn finish(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let (limit, refusals) =
            (self.server.settings.max_connections, Arc::new(Semaphore::new(MAX_REFUSALS)));
        loop {
            match listener.accept().await {
                Ok((stream, peer)) if self.connections.len() < limit => {
                    self.connections.spawn(connection::serve(self.clone(), stream, peer));
                }
                Ok((stream, _)) => {
                    let place = refusals.clone().acquire_owned().await;
                    tokio::spawn(async move { (turn_away(stream, limit).await, place) });
                }
                Err(error) => {
                    ServerHttpError { message: &format!("cannot accept a connection: {error}") }.emit();
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn turn_away(mut stream: TcpStream, limit: usize) {
    let message = format!("{limit} connections are open, the limit (server.maxConnections)");
    ServerHttpError { message: &message }.emit();
    let body =
        serde_json::json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32603, "message": message } })
            .to_string();
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\nconnection: close\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let _ = timeout(REFUSAL_TIMEOUT, async {
        // Clients take a response that comes before their request for a broken connection.
        stream.peek(&mut [0]).await?;
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and lose the response.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}

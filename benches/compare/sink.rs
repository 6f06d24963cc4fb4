//! An OTLP/HTTP collector that counts spans without decoding them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use prost::Message;

use crate::web;

#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<Resource>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}

pub struct Sink {
    pub server: web::Server,
    spans: Arc<AtomicUsize>,
}

impl Sink {
    pub fn start() -> Result<Self> {
        let spans = Arc::new(AtomicUsize::new(0));
        let count = spans.clone();
        let server = web::serve(None, move |request| {
            let export = Export::decode(request.into_body())?;
            let scopes = export.resources.iter().flat_map(|resource| &resource.scopes);
            count.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Relaxed);
            web::respond(200, "application/x-protobuf", Vec::new())
        })?;
        Ok(Self { server, spans })
    }

    pub fn spans(&self) -> usize {
        self.spans.load(Relaxed)
    }
}

//! Server-sent events, read and written.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::lines::{Line, Lines};
use super::{Rope, json};

pub const KEEP_ALIVE: &str = ": keep-alive\n\n";

/// One JSON-RPC message as an event.
pub fn event(message: Rope) -> Rope {
    message.on_one_line().framed("event: message\ndata: ", "\n\n")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a message is larger than the limit of {0} bytes (server.maxMessageSize)")]
pub struct TooLarge(pub usize);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// Empty for the default type, `message`.
    pub kind: Bytes,
    pub data: Bytes,
}

impl Event {
    pub fn is_message(&self) -> bool {
        self.kind.is_empty() || self.kind == "message"
    }
}

/// Where and when to take a broken stream up again.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resume {
    pub id: Option<Bytes>,
    pub retry: Option<Duration>,
}

#[derive(Debug)]
pub struct Decoder {
    lines: Lines,
    limit: usize,
    kind: Bytes,
    data: Option<Bytes>,
    id: Option<Bytes>,
    pub resume: Resume,
}

impl Decoder {
    /// Takes over a buffer that begins after any byte order mark.
    pub fn new(received: BytesMut, limit: usize) -> Self {
        let mut lines = Lines::new(limit + "data: ".len()).ending_at_cr();
        *lines.buffer() = received;
        Self { lines, limit, kind: Bytes::new(), data: None, id: None, resume: Resume::default() }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.lines.buffer().extend_from_slice(chunk);
    }

    pub fn buffered(&self) -> usize {
        self.lines.buffered() + self.data.as_ref().map_or(0, Bytes::len)
    }

    /// The next whole event that has data.
    pub fn next_event(&mut self) -> Result<Option<Event>, TooLarge> {
        while let Some(line) = self.lines.next_line() {
            let Line::Whole(line) = line else { return Err(TooLarge(self.limit)) };
            if !line.is_empty() {
                self.field(&line)?;
                continue;
            }
            if let Some(id) = self.id.take() {
                self.resume.id = (!id.is_empty()).then_some(id);
            }
            let kind = std::mem::take(&mut self.kind);
            if let Some(data) = self.data.take().filter(|data| !data.trim_ascii().is_empty()) {
                return Ok(Some(Event { kind, data }));
            }
        }
        if self.lines.overflowed() { Err(TooLarge(self.limit)) } else { Ok(None) }
    }

    fn field(&mut self, line: &Bytes) -> Result<(), TooLarge> {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':').unwrap_or(line.len()));
        let value = value.strip_prefix(b": ").or(value.strip_prefix(b":")).unwrap_or(value);
        match name {
            b"data" => {
                let data = match self.data.take().map(Vec::from) {
                    None => line.slice_ref(value),
                    Some(mut data) => {
                        data.push(b'\n');
                        data.extend_from_slice(value);
                        data.into()
                    }
                };
                if self.data.insert(data).len() > self.limit {
                    return Err(TooLarge(self.limit));
                }
            }
            b"event" => self.kind = line.slice_ref(value),
            b"id" if !value.contains(&0) => self.id = Some(Bytes::copy_from_slice(value)),
            b"retry" => {
                self.resume.retry = json::integer(value).map(Duration::from_millis).or(self.resume.retry)
            }
            _ => {}
        }
        Ok(())
    }
}

//! One message a line over a pipe, as the stdio transport has it on either side.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::budget::{Budget, Claim};
use crate::wire::Rope;
use crate::wire::lines::{Line, Lines};

const BUFFER: usize = 8 * 1024;

pub struct LineReader<R> {
    pipe: R,
    lines: Lines,
    budget: Budget,
    claim: Claim,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(pipe: R, limit: usize, budget: Budget) -> Self {
        Self { pipe, lines: Lines::new(limit), budget, claim: Claim::default() }
    }

    /// The next line that is not blank; `None` once the pipe has closed. Cancelling loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            match self.lines.next_line() {
                Some(Line::Whole(line)) if line.trim_ascii().is_empty() => continue,
                Some(Line::Whole(line)) => return Some(Line::Whole(self.claim.attach(line))),
                Some(overlong) => {
                    self.claim = Claim::default();
                    return Some(overlong);
                }
                None => self.claim.grow(&self.budget, self.lines.buffered()).await,
            }
            let buffer = self.lines.buffer();
            if buffer.capacity() - buffer.len() < BUFFER / 8 {
                buffer.reserve(BUFFER);
            }
            if !matches!(self.pipe.read_buf(buffer).await, Ok(1..)) {
                return self.lines.finish();
            }
        }
    }
}

/// Writes each message as a line until the channel closes. Messages that are ready together share a write.
pub async fn write_lines(
    messages: &mut mpsc::Receiver<Rope>,
    pipe: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut pipe = tokio::io::BufWriter::with_capacity(BUFFER, pipe);
    while let Some(message) = messages.recv().await {
        for part in message.on_one_line().parts() {
            pipe.write_all(part).await?;
        }
        pipe.write_all(b"\n").await?;
        if messages.is_empty() {
            pipe.flush().await?;
        }
    }
    Ok(())
}

//! Writes results to stdout.

use std::fmt::Display;
use std::io::{self, Write};

use super::{Cause, Failure};

/// Prints `text` and a newline.
pub fn line(text: impl Display) -> Result<(), Failure> {
    written(writeln!(io::stdout().lock(), "{text}"))
}

/// A reader that has gone, as `head` does, is no failure.
pub fn written(result: io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(Cause::Io, format_args!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

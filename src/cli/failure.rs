//! Why a command exits with 1.

use std::error::Error;
use std::fmt;

use crate::client;
use crate::telemetry::Category;

/// The `message` of the `cli.failed` event. Any error converts to one, with its causes.
#[derive(Debug)]
pub struct Failure {
    message: String,
    /// The category and the suggestions, where the failure is a request's.
    pub(super) report: Option<(Category, &'static [&'static str])>,
}

impl Failure {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), report: None }
    }

    /// Adds `more` to the message.
    pub fn and(self, more: &str) -> Self {
        Self { message: self.message + more, ..self }
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        let report = (&error as &dyn Error).downcast_ref::<client::Error>().map(client::Error::report);
        Self { message, report }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

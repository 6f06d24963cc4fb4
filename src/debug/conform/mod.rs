//! Walks the matrix of protocol versions and features for one provider.

mod features;
mod table;

pub use table::{table, versions};

use super::verify::{Check, Findings, Status, Subject, greet};
use crate::call::CallError;
use crate::config::{Protocol, Transport};
use crate::credentials::Key;
use crate::upstream::{Conversation, Probe};
use crate::wire::Version;

const HANDSHAKE: &str = "handshake";

/// `None` if the provider could not be reached in any version.
pub async fn run(subject: &Subject, findings: &Findings) -> Option<()> {
    let (probe, credentials) = findings.require(subject.prepare())?;
    // What the server speaks is asked, whatever `protocol` holds it to.
    let probe = probe.speaking(Protocol::Auto, subject.provider.transport);
    let mut opened = None;
    for key in credentials.keys() {
        let tried = greet::open(subject, &probe, &key).await;
        let is_refused = tried.as_ref().is_err_and(|failure| failure.step == "auth");
        opened = Some(tried.map(|conversation| (key, conversation)));
        if !is_refused {
            break;
        }
    }
    let (key, first) = findings.require(opened?)?;
    let (transport, mut first) = (first.transport, Some(first));
    for version in Version::ALL {
        let add = |check| findings.add(Check { version: Some(version.as_str()), ..check });
        let conversation = match first.take_if(|first| first.server().version == version) {
            Some(first) => Ok(first),
            None if version.is_modern() => Err(absent("it does not offer this version to server/discover")),
            None => {
                // Some servers allow one session, or one process, at a time.
                first = None;
                open_legacy(subject, &probe.speaking(Protocol::Legacy, transport), &key, version).await
            }
        };
        match conversation {
            Ok(conversation) => {
                add(Check::ok(HANDSHAKE, greet::introduction(conversation.server())));
                features::walk(subject, &conversation, add).await;
            }
            Err(check) => add(check),
        }
    }
    Some(())
}

fn absent(why: impl AsRef<str>) -> Check {
    Check::new(Status::Absent, HANDSHAKE, why)
}

async fn open_legacy(
    subject: &Subject,
    probe: &Probe,
    key: &Key,
    version: Version,
) -> Result<Conversation, Check> {
    let error = match subject.in_time(probe.open(key, version)).await {
        Ok(conversation) if conversation.server().version == version => return Ok(conversation),
        Ok(other) => return Err(absent(format!("it offers {} instead", other.server().version.as_str()))),
        Err(error) => error,
    };
    let declines = match &error {
        CallError::Rpc { .. } | CallError::Unreadable(_) => true,
        CallError::Status { status, .. } => matches!(status.as_u16(), 400 | 404 | 405 | 422),
        CallError::Disconnected(_) => subject.provider.transport == Transport::Stdio,
        _ => false,
    };
    Err(if declines { absent(error.to_string()) } else { Check::of_error(HANDSHAKE, &error) })
}

//! `umcp verify`: probes providers step by step, and prints each failure with its fix.

use super::probing::{self, Command};
use crate::debug::verify::{self, Check, Findings, Subject};

pub const EXAMPLES: &str = r#"Examples:
  umcp verify                            Every provider of the config
  umcp verify https://example.com/mcp --token-file token
  umcp verify web.brave --call search '{"query": "mcp"}'"#;

pub struct Verify;

impl Command for Verify {
    async fn probe(subject: &Subject, findings: &Findings) {
        verify::run(subject, findings).await;
    }

    fn at_once(check: &Check) -> Option<String> {
        Some(probing::lines(check.step, check))
    }
}

//! `umcp conform`: prints which protocol versions and features providers support.

use serde_json::Value;

use super::probing::{self, Command};
use crate::debug::conform;
use crate::debug::verify::{Check, Findings, Status, Subject};

pub struct Conform;

impl Command for Conform {
    async fn probe(subject: &Subject, findings: &Findings) {
        conform::run(subject, findings).await;
    }

    /// The table tells the rest.
    fn at_once(check: &Check) -> Option<String> {
        match (check.version, check.step, check.status) {
            (None, step, _) => Some(probing::lines(step, check)),
            (Some(version), "handshake", _) => Some(probing::lines(version, check)),
            (Some(version), step, Status::Warn | Status::Fail) => {
                Some(probing::lines(version, &check.clone().about(step)))
            }
            (Some(_), _, Status::Ok | Status::Absent) => None,
        }
    }

    fn afterwards(checks: &[Check]) -> Vec<String> {
        let table = conform::table(checks);
        let gap = table.first().map(|_| String::new());
        gap.into_iter().chain(table.iter().map(|line| format!("  {line}"))).collect()
    }

    fn add_to_report(report: &mut Value, checks: &[Check]) {
        report["versions"] = conform::versions(checks).into();
    }
}

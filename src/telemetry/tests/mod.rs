//! Telemetry is process-wide and set by variables, so most of these tests run their subject in a child: the
//! test binary again, with only that test.

mod collector;
mod documented;
mod log;
mod metrics;
mod spans;

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Level, Options};

const CHILD: &str = "TELEMETRY_TEST_CHILD";

/// In the child, runs `subject` with telemetry on and exits. In the test itself, does nothing.
fn in_child(subject: impl FnOnce()) {
    if std::env::var_os(CHILD).is_some() {
        let telemetry = super::init(Options { level: Level::Info, spans: true });
        subject();
        drop(telemetry);
        std::process::exit(0);
    }
}

fn child(variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env_clear().env(CHILD, "1").envs(variables.iter().copied());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs the child to its end, and returns its log.
fn run(variables: &[(&str, &str)]) -> Vec<Value> {
    let output = child(variables).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    parse(&log)
}

fn parse(log: &str) -> Vec<Value> {
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

fn named<'a>(log: &'a [Value], event: &str) -> Vec<&'a Value> {
    log.iter().filter(|line| line["event"] == event).collect()
}

/// The value of one series, as a scrape would see it.
fn sample(series: &str) -> Option<f64> {
    let text = super::metrics::render().unwrap();
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

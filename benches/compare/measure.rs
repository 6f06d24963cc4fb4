//! Runs a workload. umcp and its rivals take turns in short rounds, so that noise hits all of them alike.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::process::{self, Machine, Process};
use crate::setup::Setup;
use crate::subject::{Kind, Round, Subject};
use crate::workloads::{Rival, Workload};

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: u32,
    pub round: Duration,
    pub peers: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub name: String,
    /// umcp comes first.
    pub entrants: Vec<Entrant>,
    pub added_p99_limit: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entrant {
    pub label: &'static str,
    #[serde(skip)]
    pub kind: Kind,
    /// The most CPU that umcp may take, as a multiple of this one's.
    pub limit: Option<f64>,
    pub rounds: Vec<Round>,
    /// Before the first call, at the peak, and after the last.
    pub resident_mib: [f64; 3],
    pub failure: Option<String>,
    #[serde(skip)]
    subject: Option<Subject>,
}

impl Entrant {
    pub fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(figure))
    }

    async fn start(machine: &Machine, label: &'static str, kind: Kind, setup: Setup, plan: &Plan) -> Self {
        let mut entrant = Self {
            label,
            kind,
            limit: None,
            rounds: Vec::new(),
            resident_mib: [0.0; 3],
            failure: None,
            subject: None,
        };
        let warmed = async {
            let mut subject = Subject::start(machine, kind, setup).await?;
            entrant.resident_mib[0] = subject.process().map_or(Ok(0.0), Process::resident_mib)?;
            subject.round(plan.round / 2).await?;
            Ok(subject)
        };
        let warmed = warmed.await;
        entrant.subject = entrant.note(warmed);
        entrant
    }

    async fn take_turn(&mut self, duration: Duration) {
        let Some(mut subject) = self.subject.take() else { return };
        if let Some(round) = self.note(subject.round(duration).await) {
            self.rounds.push(round);
            self.subject = Some(subject);
        }
    }

    async fn stop(&mut self) {
        let Some(subject) = self.subject.take() else { return };
        let stopped = async {
            if let Some(process) = subject.process() {
                self.resident_mib[1] = process.peak_mib()?;
                self.resident_mib[2] = process.resident_mib()?;
            }
            subject.stop().await
        };
        let stopped = stopped.await;
        self.note(stopped);
    }

    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.inspect_err(|error| self.failure = Some(format!("{error:#}"))).ok()
    }
}

pub async fn compare(machine: &Machine, workload: &Workload, plan: &Plan) -> Comparison {
    let setup = workload.setup;
    let mut field = vec![("umcp", Kind::Umcp, setup, None)];
    field.extend(workload.rivals.iter().map(|&(rival, limit)| match rival {
        Rival::Nginx => ("nginx", Kind::Nginx, setup, limit),
        Rival::FastMcp => ("FastMCP", Kind::FastMcp, setup, limit),
        Rival::Umcp(label, setup) => (label, Kind::Umcp, setup, limit),
    }));
    field.extend(workload.added_p99.map(|_| ("no proxy", Kind::Direct, setup, None)));
    field.retain(|&(_, kind, ..)| plan.peers || kind == Kind::Umcp);
    // umcp starts last, so that it does not cool down again while FastMCP takes seconds to start.
    let mut entrants = Vec::new();
    for (label, kind, setup, limit) in field.into_iter().rev() {
        entrants.push(Entrant { limit, ..Entrant::start(machine, label, kind, setup, plan).await });
    }
    entrants.reverse();
    for _ in 0..plan.rounds {
        for entrant in &mut entrants {
            entrant.take_turn(plan.round).await;
        }
    }
    for entrant in &mut entrants {
        entrant.stop().await;
    }
    Comparison { name: workload.name.clone(), entrants, added_p99_limit: workload.added_p99 }
}

/// Keeps umcp busy for a profiler, which is `attach` or one that the user starts.
pub async fn profile(
    machine: &Machine,
    setup: Setup,
    duration: Duration,
    attach: Option<&str>,
) -> Result<()> {
    let mut subject = Subject::start(machine, Kind::Umcp, setup).await?;
    subject.round(Duration::from_millis(200)).await?;
    let pid = subject.process().context("umcp has no process")?.pid;
    println!("umcp is process {pid}, and busy for {duration:?}");
    let mut words = attach.unwrap_or_default().split_whitespace();
    let profiler = words.next().map(|program| {
        let mut command = tokio::process::Command::new(program);
        command.args(words).arg(pid.to_string()).kill_on_drop(true).spawn().context("starting the profiler")
    });
    let profiler = profiler.transpose()?;
    let Round { calls, cpu_us, per_second, p50_us, p99_us } = subject.round(duration).await?;
    if let Some(mut profiler) = profiler {
        process::interrupt(&profiler)?;
        profiler.wait().await?;
    }
    println!(
        "{calls} calls, {per_second:.0}/s, {cpu_us:.1} µs of CPU each, p50 {p50_us:.0} µs, p99 {p99_us:.0} µs"
    );
    subject.stop().await
}

/// NaN if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

//! What Linux says of a process.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub const MIB: usize = 1 << 20;

/// A number of `/proc/<pid>/status`, such as `Threads`. Sizes, such as `VmHWM`, are given in bytes.
pub fn status(pid: u32, field: &str) -> Option<usize> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim();
    let (number, unit) = value.strip_suffix(" kB").map_or((value, 1), |number| (number, 1024));
    Some(number.parse::<usize>().ok()? * unit)
}

/// Resident memory without the pages of the binary, which come in as its code is first run.
pub fn heap(pid: u32) -> usize {
    status(pid, "RssAnon").expect("a running process")
}

pub fn open_files(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// For the test's own process.
pub fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
}

/// Zombies included.
pub fn children(pid: u32) -> Vec<u32> {
    let all =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|other| status(*other, "PPid") == Some(pid as usize)).collect()
}

pub fn mebibytes(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

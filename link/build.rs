//! Links the functions that a sidecar usually runs next to each other. Linux maps code 64 KiB at a time, so scattered
//! they would keep nearly all of the binary resident. `benches/hot-functions.sh` writes the list; a stale one costs
//! only memory.

use std::{env, fs, io};

/// Prefixes of what the list misses because it varies with the machine and the providers.
const ALSO_HOT: [&str; 4] =
    ["unlikely.", "_ZN5tokio7runtime", "_ZN4core3ptr*tokio..runtime", "_ZN4umcp5debug6socket"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=link");
    let var = |name: &str| env::var(name).unwrap_or_default();
    // Some linkers, such as mold, refuse a script like this one.
    let flags = var("CARGO_ENCODED_RUSTFLAGS");
    let other_linker = !var("RUSTC_LINKER").is_empty() || flags.contains("linker") || flags.contains("-ld");
    if var("PROFILE") == "release" && var("CARGO_CFG_TARGET_OS") == "linux" && !other_linker {
        let names = include_str!("hot-functions.txt").lines().chain(ALSO_HOT);
        let hot: String = names.map(|name| format!("*(.text.{name}*)\n")).collect();
        let script = format!("{}/hot.ld", var("OUT_DIR"));
        fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{hot}}} }} INSERT BEFORE .text;\n"))?;
        println!("cargo::rustc-link-arg-bins=-T{script}");
    }
    Ok(())
}

//! `umcp conform` tells which versions a provider speaks, and which features work in each.

use crate::support::*;

const LEGACY_VERSIONS: [&str; 4] = [LEGACY_VERSION, "2025-06-18", "2025-03-26", "2024-11-05"];

async fn conform(upstream: &Upstream, args: &[&str]) -> Output {
    Umcp::with(config([("a", upstream.provider())])).run(&[&["conform"], args].concat()).await
}

#[tokio::test]
async fn each_server_is_reported_with_its_own_versions_and_no_tool_is_called() {
    let pinned = Upstream::http(Legacy);
    pinned.set_greeting(json!({"protocolVersion": "2025-03-26"}));
    for (upstream, versions) in [
        (Upstream::http(Legacy), &LEGACY_VERSIONS[..]),
        (Upstream::stdio(Legacy), &LEGACY_VERSIONS),
        (Upstream::sse(), &LEGACY_VERSIONS),
        (Upstream::http(Modern), &[MODERN_VERSION]),
        (Upstream::stdio(Modern), &[MODERN_VERSION]),
        (pinned, &["2025-03-26"]),
    ] {
        let output = conform(&upstream, &["--json"]).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!((output.code, &report["providers"][0]["versions"]), (0, &json!(versions)), "{report:#}");
        assert!(!output.stdout.contains(r#""warn""#), "{report:#}");
        assert!(upstream.seen("tools/call").is_empty());
    }
}

#[tokio::test]
async fn a_feature_that_is_declared_and_missing_fails_in_the_table() {
    let upstream = Upstream::http(Legacy);
    upstream.set_list("prompts", json!([{"name": "plan"}]));
    upstream.on("unknown", async |_| Reply::Result(json!({})));
    let output = conform(&upstream, &["--call", "echo"]).await;
    assert_eq!((output.code, upstream.runs("echo")), (1, LEGACY_VERSIONS.len()));
    let rows: Vec<_> =
        output.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for row in [
        "2026-07-28 2025-11-25 2025-06-18 2025-03-26 2024-11-05",
        "handshake - ok ok ok ok",
        "resources/list - - - -",
        "tools/call ok ok ok ok",
        "prompts/get fail fail fail fail",
        "unknown method warn warn warn warn",
        "fix: Mend it in the server, or do not declare it",
    ] {
        assert!(rows.iter().any(|line| line == row), "no {row:?} in\n{}", output.stdout);
    }
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_fails_with_the_cause() {
    let upstream = Upstream::http(Modern);
    upstream.stop().await;
    let output = conform(&upstream, &[]).await;
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "cannot connect to");
}

//! The log and the metrics: every call reported once, in the documented words.

use crate::support::*;

#[tokio::test]
async fn start_up_is_told_in_events() {
    let upstream = Upstream::http(Legacy);
    let umcp = Umcp::before(&upstream).await;
    for (name, context, message) in [
        ("config.loaded", json!({"categories": 1, "created": false}), "Loaded umcp config"),
        (
            "server.started",
            json!({"host": "127.0.0.1", "path": "/mcp"}),
            "umcp started with streamable-http transport",
        ),
        (
            "provider.connected",
            json!({"providerId": "t.a", "transport": "streamable-http"}),
            "Connected to upstream provider",
        ),
        ("tool.discovered", json!({"providerId": "t.a", "count": 5}), "Discovered upstream tools"),
        (
            "tool.registered",
            json!({"finalName": "t_a_echo", "providerId": "t.a", "upstreamName": "echo"}),
            "Registered unified tool",
        ),
    ] {
        let event = umcp.wait_for_event(name, context).await;
        assert_includes(&event, json!({"level": "info", "msg": message}));
        let stamp = event["ts"].as_str().unwrap();
        assert!(stamp.len() == 24 && humantime::parse_rfc3339(stamp).is_ok(), "{stamp}");
    }
}

#[tokio::test]
async fn each_ending_is_logged_and_counted_once_under_its_outcome() {
    let upstream = Upstream::http(Legacy);
    upstream.tool("error", |_| async { Reply::error(-32603, "broke\nbadly") });
    let mut umcp = Umcp::before(&upstream).await;
    let agent = umcp.agent(Legacy).await;
    let endings = [
        ("t_a_echo", "ok", "tool_call_end"),
        ("t_a_fail", "tool_error", "tool_call_end"),
        ("t_a_error", "rpc_error", "tool_call_error"),
    ];
    for (tool, outcome, _) in endings {
        agent.call(tool, json!({})).await;
        umcp.wait_for_metric(
            "umcp_tool_calls_total",
            &[("provider", "t.a"), ("tool", tool), ("outcome", outcome)],
            1.0,
        )
        .await;
        assert_eq!(umcp.metric("umcp_tool_calls_total", &[("tool", tool)]).await, 1.0);
        assert_eq!(umcp.metric("umcp_tool_call_duration_seconds_count", &[("tool", tool)]).await, 1.0);
        umcp.wait_for_metric("umcp_requests_total", &[("method", "tools/call"), ("outcome", outcome)], 1.0)
            .await;
    }
    umcp.stop().await;
    for (tool, outcome, last) in endings {
        let id = umcp.events("tool_call_start", json!({"tool": tool}))[0]["context"]["requestId"].clone();
        assert!(id.as_str().is_some_and(|id| id.len() == 8 && u32::from_str_radix(id, 16).is_ok()), "{id}");
        let log = umcp.log();
        let story = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let story: Vec<_> = story
            .filter(|event| {
                event["context"]["requestId"] == id && event["event"].as_str().unwrap().starts_with("tool")
            })
            .collect();
        assert_eq!(
            story.iter().map(|event| &event["event"]).collect::<Vec<_>>(),
            ["tool_call_start", "tool.called", last]
        );
        assert_includes(
            &story[1]["context"],
            json!({"finalName": tool, "providerId": "t.a", "upstreamName": tool[4..]}),
        );
        assert_includes(&story[2]["context"], json!({"tool": tool, "outcome": outcome}));
        assert!(story[2]["context"]["durationMs"].is_number());
    }
    assert_eq!(umcp.events("tool_call_end", json!({"isError": true})).len(), 1);
    let failure = &umcp.events("tool_call_error", json!({"category": "server"}))[0];
    assert!(failure["level"] == "error" && failure["context"]["suggestions"].is_array(), "{failure}");
    assert_contains(
        failure["context"]["error"].as_str().unwrap(),
        "INTERNAL_ERROR: JSON-RPC error -32603 from tools/call: broke",
    );
}

#[tokio::test]
async fn gauges_follow_providers_and_running_calls() {
    let upstream = Upstream::http(Modern);
    let umcp = Umcp::before(&upstream).await;
    let provider = [("provider", "t.a")];
    assert_eq!(umcp.metric("umcp_provider_tools", &provider).await, 5.0);
    assert_eq!(umcp.metric("umcp_build_info", &[]).await, 1.0);
    let call = umcp.agent(Modern).await.begin_call("t_a_wait", json!({}));
    umcp.wait_for_metric("umcp_tool_calls_in_flight", &provider, 1.0).await;
    upstream.release();
    call.finish().await.text();
    umcp.wait_for_metric("umcp_tool_calls_in_flight", &provider, 0.0).await;
}

#[tokio::test]
async fn made_up_tools_and_methods_count_as_unknown() {
    let umcp = Umcp::start(config([])).await;
    for era in ERAS {
        let agent = umcp.agent(era).await;
        agent.call("invented_tool", json!({})).await.error();
        agent.request("invented/method", json!({})).await.error();
    }
    umcp.wait_for_metric("umcp_tool_calls_total", &[("tool", "unknown")], 2.0).await;
    umcp.wait_for_metric("umcp_requests_total", &[("method", "unknown")], 2.0).await;
    umcp.wait_for_events("tool_call_error", json!({"category": "client_usage"}), 2).await;
    assert!(!umcp.admin("/metrics").await.raw.contains("invented"));
}

#[tokio::test]
async fn logged_arguments_are_redacted_and_cut_while_the_upstream_gets_them_whole() {
    let upstream = Upstream::http(Modern);
    let umcp = Umcp::before(&upstream).await;
    let kept = json!({"state": "Ohio", "code": "print()", "max_tokens": 5});
    let risky =
        json!({"accounts": [{"api_key": "hidden"}], "X-API-KEY": "hidden", "essay": "é".repeat(20_000)});
    let arguments = merge(kept.clone(), risky);
    umcp.agent(Modern).await.call("t_a_whoami", arguments.clone()).await.text();
    assert_eq!(upstream.wait_for("tools/call").await.arguments(), &arguments);
    let logged =
        umcp.wait_for_event("tool_call_start", json!({"args": kept})).await["context"]["args"].take();
    assert_includes(&logged, json!({"accounts": [{"api_key": "[REDACTED]"}], "X-API-KEY": "[REDACTED]"}));
    assert!(logged["essay"].as_str().is_some_and(|essay| essay.starts_with("éé") && essay.len() < 5000));
}

#[tokio::test]
async fn arguments_and_levels_can_be_left_out() {
    let upstream = Upstream::http(Modern);
    let quiet = merge(config([("a", upstream.provider())]), json!({"logging": {"arguments": false}}));
    let umcp = Umcp::start(quiet.clone()).await;
    umcp.agent(Modern).await.call("t_a_echo", json!({"text": "private"})).await.text();
    assert!(umcp.wait_for_event("tool_call_start", json!({})).await["context"].get("args").is_none());
    assert_eq!(Umcp::with(quiet).env("UMCP_LOG_LEVEL", "error").run(&["dry-run"]).await.stderr, "");
}

#[tokio::test]
async fn an_unread_stderr_stops_no_call_and_what_is_dropped_is_counted() {
    let upstream = Upstream::http(Modern);
    // Each call logs its provider's name, so a long one fills the queue in few calls.
    let long = "x".repeat(30_000);
    let umcp = Umcp::start(config([(long.as_str(), upstream.provider_with(json!({"prefix": "t_a"})))])).await;
    let agent = umcp.agent(Modern).await;
    umcp.pause_stderr(true);
    until("a dropped line", async || {
        for call in [(); 50].map(|()| agent.begin_call("t_a_whoami", json!({}))) {
            call.finish().await.text();
        }
        umcp.metric("umcp_telemetry_dropped_total", &[("signal", "logs")]).await > 0.0
    })
    .await;
    umcp.pause_stderr(false);
    until("the log to resume", async || {
        agent.call("t_a_echo", json!({})).await.text();
        !umcp.events("tool_call_end", json!({"tool": "t_a_echo"})).is_empty()
    })
    .await;
}

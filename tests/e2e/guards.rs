//! Who gets in, and what malformed requests get.

use crate::support::*;

async fn status_with(umcp: &Umcp, header: (&str, &str)) -> u16 {
    let agent = Agent::new(&umcp.url(), Modern);
    agent.post_with(&agent.greeting(), &[header]).finish().await.status
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_refused_before_anything_else_is_looked_at() {
    let allowed = json!({"allowedOrigins": ["https://app.example"], "allowedHosts": ["umcp.example"]});
    let umcp = Umcp::start(merge(config([]), json!({"server": allowed}))).await;
    for origin in ["http://localhost:3000", "http://127.0.0.1", "http://[::1]:80", "https://app.example"] {
        assert_eq!(status_with(&umcp, ("origin", origin)).await, 200, "{origin}");
    }
    for origin in ["https://other.example", "null", "http://localhost.other.example", "http://app.example"] {
        assert_eq!(status_with(&umcp, ("origin", origin)).await, 403, "{origin}");
    }
    for (host, status) in
        [("localhost", 200), ("[::1]:8787", 200), ("umcp.example:8787", 200), ("other.example", 403)]
    {
        assert_eq!(status_with(&umcp, ("host", host)).await, status, "{host}");
    }
    for method in ["POST", "GET", "DELETE"] {
        let headers = [("origin", "https://other.example"), ("mcp-session-id", "made-up")];
        assert_eq!(fetch(method, &umcp.url(), &headers, "not json").await.status, 403, "{method}");
    }
}

#[tokio::test]
async fn a_bearer_token_is_required_and_follows_its_file() {
    let auth = json!({"server": {"auth": {"bearer": {"file": "agent/token"}}}});
    let umcp =
        Umcp::with(merge(config([]), auth)).secret("agent", &[("token", "first-token\n")]).start().await;
    for wrong in
        ["", "Bearer", "Bearer first-toke", "Bearer first-token2", "Basic first-token", "first-token"]
    {
        assert_eq!(status_with(&umcp, ("authorization", wrong)).await, 401, "{wrong}");
    }
    assert_contains(fetch("GET", &umcp.url(), &[], "").await.header("www-authenticate"), "Bearer");
    for right in ["Bearer first-token", "bearer first-token"] {
        assert_eq!(status_with(&umcp, ("authorization", right)).await, 200, "{right}");
    }
    umcp.folder.secret("agent", &[("token", "second-token")]);
    until("the new token", async || {
        status_with(&umcp, ("authorization", "Bearer second-token")).await == 200
    })
    .await;
    assert_eq!(status_with(&umcp, ("authorization", "Bearer first-token")).await, 401);
}

#[tokio::test]
async fn a_config_that_would_listen_off_loopback_needs_auth() {
    let open = merge(config([]), json!({"server": {"host": "0.0.0.0"}}));
    let output = Umcp::with(open.clone()).run(&["validate"]).await;
    assert_eq!(output.code, 1);
    assert_contains(&output.stderr, "server.auth");
    assert_eq!(Umcp::with(merge(open, json!({"server": {"auth": "none"}}))).run(&["validate"]).await.code, 0);
}

#[tokio::test]
async fn wrong_paths_methods_and_media_types_get_their_http_status() {
    let umcp = Umcp::start(config([])).await;
    assert_eq!(status_with(&umcp, ("content-type", "text/plain")).await, 415);
    assert_eq!(status_with(&umcp, ("content-type", "application/json; charset=utf-8")).await, 200);
    assert_eq!(status_with(&umcp, ("accept", "text/html")).await, 406);
    assert_eq!(status_with(&umcp, ("accept", "*/*")).await, 200);
    assert_eq!(fetch("PUT", &umcp.url(), &[], "").await.status, 405);
    assert_eq!(fetch("GET", &umcp.url().replace("/mcp", "/metrics"), &[], "").await.status, 404);
    assert_eq!(umcp.admin("/mcp").await.status, 404);
}

#[tokio::test]
async fn malformed_messages_get_their_error_and_disturb_no_call() {
    let upstream = Upstream::http(Legacy);
    let umcp = Umcp::before(&upstream).await;
    let agent = umcp.agent(Legacy).await;
    let mut running = agent.begin_call("t_a_wait", json!({"text": "undisturbed"}));
    running.expect("notifications/progress").await;
    let call =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{params}}}"#);
    for (body, code) in [
        (String::new(), -32700),
        (r#"{"jsonrpc":"2.0","id":9,"#.into(), -32700),
        (call(r#"{"name":"t_a_echo"}"#) + "}", -32700),
        (call(r#"{"name":"t_a_echo","arguments":{"a":01}}"#), -32700),
        (call(r#"{"name":"t_a_echo","arguments":{"a":"\x"}}"#), -32700),
        ("7".into(), -32600),
        ("{}".into(), -32600),
        (r#"{"jsonrpc":"1.0","id":9,"method":"ping"}"#.into(), -32600),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), -32600),
        (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#.into(), -32600),
        (r#"{"jsonrpc":"2.0","id":9,"method":7}"#.into(), -32600),
        (r#"{"jsonrpc":"2.0","id":9,"method":"made/up"}"#.into(), -32601),
        (call("{}"), -32602),
        (call(r#"{"name":7}"#), -32602),
    ] {
        let answer = agent.send("POST", &Value::Null, &[], &body).finish().await;
        assert_eq!(answer.error()["code"], code, "{body}");
        assert_eq!(answer.status, if matches!(code, -32700 | -32600) { 400 } else { 200 }, "{body}");
    }
    assert_eq!(upstream.seen("tools/call").len(), 1);
    upstream.release();
    assert_eq!(running.finish().await.text(), "undisturbed");
}

#[tokio::test]
async fn a_repeated_routing_key_is_refused_in_any_spelling() {
    let upstream = Upstream::http(Legacy);
    let umcp = Umcp::before(&upstream).await;
    let agent = umcp.agent(Legacy).await;
    for members in [
        r#""method":"ping","method":"tools/call","params":{"name":"t_a_echo"}"#,
        r#""method":"tools/call","params":{"name":"t_a_echo","name":"fail"}"#,
        r#""method":"tools/call","params":{"name":"t_a_echo","n\u0061me":"fail"}"#,
        r#""method":"tools/call","params":{"name":"t_a_echo","arguments":{},"arguments":{}}"#,
    ] {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,{members}}}"#);
        agent.send("POST", &Value::Null, &[], &body).finish().await.error();
    }
    assert!(upstream.seen("tools/call").is_empty());
}

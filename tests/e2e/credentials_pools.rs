//! Pools that heal: refused keys rest, calls move on, and keys come and go under running calls.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

/// The keys are not scrubbed, so that `whoami` shows them.
fn with_keys(upstream: &Upstream, settings: Value, keys: &[&str]) -> Launch {
    let source = json!({"dir": "keys", "secret": false});
    let field = if upstream.provider()["url"].is_string() { "headers" } else { "env" };
    let name = if field == "headers" { "X-Api-Key" } else { "API_KEY" };
    let provider = upstream.provider_with(merge(json!({field: {name: source}}), settings));
    Umcp::with(config([("a", provider)])).secret("keys", &files(keys))
}

fn files<'a>(keys: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    keys.iter().map(|&key| (key, key)).collect()
}

async fn whoami(agent: &Agent) -> String {
    agent.call("t_a_whoami", json!({})).await.text().to_owned()
}

fn throttle(seconds: &str) -> Reply {
    Reply::Http(Raw::status(429).header("retry-after", seconds))
}

#[tokio::test]
async fn keys_refused_in_the_handshake_or_a_call_rest_for_every_caller() {
    for (upstream_era, agent_era) in [(Legacy, Legacy), (Legacy, Modern), (Modern, Legacy), (Modern, Modern)]
    {
        let upstream = Upstream::http(upstream_era);
        upstream.intercept(|seen| match seen.key.as_str() {
            "a-revoked" => Some(Reply::status(401)),
            "b-throttled" => Some(throttle("600")),
            _ => None,
        });
        let umcp = with_keys(&upstream, json!({}), &["a-revoked", "b-throttled", "c-good"]).start().await;
        for _ in 0..3 {
            let agent = umcp.agent(agent_era).await;
            for _ in 0..5 {
                assert_eq!(whoami(&agent).await, "c-good");
            }
        }
        let sent_with = |key| upstream.all_seen().iter().filter(|seen| seen.key == key).count();
        assert_eq!(sent_with("b-throttled"), 1);
        assert!(sent_with("a-revoked") < 5);
        let rested = json!({"providerId": "t.a", "key": "X-Api-Key", "index": 1, "masked": "b-***ed"});
        let rested = umcp.wait_for_event("credential.rested", rested).await;
        assert_includes(&rested["context"], json!({"reason": "HTTP 429"}));
        assert_eq!(rested["context"]["forMs"].as_f64(), Some(600_000.0));
    }
}

#[tokio::test]
async fn with_every_key_resting_the_agent_is_told_when_to_retry_and_a_new_file_is_ready_at_once() {
    let upstream = Upstream::http(Modern);
    let settings = json!({"restOn": {"status": [432]}});
    let umcp = with_keys(&upstream, settings, &["key-a", "key-b"]).start().await;
    let agent = umcp.agent(Modern).await;
    upstream.intercept(|seen| {
        let wait = if seen.key == "key-a" { "900" } else { "300" };
        (seen.key != "key-c").then(|| Reply::Http(Raw::status(432).header("retry-after", wait)))
    });
    let advice = regex::Regex::new(r"HTTP 432.*try again in (\d+) s").unwrap();
    for _ in 0..3 {
        let answer = agent.call("t_a_whoami", json!({})).await;
        let seconds = advice.captures(answer.failure()).unwrap_or_else(|| panic!("{}", answer.raw));
        assert!((200..=300).contains(&seconds[1].parse::<u32>().unwrap()));
    }
    assert_eq!(upstream.seen("tools/call").len(), 2);
    umcp.wait_for_metric("umcp_credentials", &[("state", "resting")], 2.0).await;

    umcp.folder.secret("keys", &files(&["key-a", "key-b", "key-c"]));
    assert_eq!(whoami(&agent).await, "key-c");
    umcp.wait_for_metric("umcp_credentials", &[("state", "ready")], 1.0).await;
}

#[tokio::test]
async fn a_status_that_rest_on_does_not_name_is_never_sent_again() {
    let upstream = Upstream::http(Modern);
    upstream.tool("half_done", |_| async { Reply::status(500) });
    let umcp = with_keys(&upstream, json!({}), &["key-a", "key-b"]).start().await;
    umcp.agent(Modern).await.call("t_a_half_done", json!({})).await.failure();
    assert_eq!(upstream.runs("half_done"), 1);
}

#[tokio::test]
async fn a_spent_quota_in_an_errors_text_moves_the_call_to_the_next_key() {
    for upstream in [Upstream::stdio(Legacy), Upstream::stdio(Modern), Upstream::http(Legacy)] {
        upstream.tool("search", |call| async move {
            let said = json!([{"type": "text", "text": "Your quota exceeded the plan"}]);
            match call.key.as_str() {
                "key-a" => Reply::error(-32000, "quota exceeded"),
                "key-b" => Reply::Result(json!({"content": said, "isError": true})),
                _ => Reply::Result(json!({"content": said})),
            }
        });
        let settings = json!({"restOn": {"message": "quota exceeded"}});
        let umcp = with_keys(&upstream, settings, &["key-a", "key-b", "key-c"]).start().await;
        let answer = umcp.agent(Modern).await.call("t_a_search", json!({})).await;
        assert_contains(answer.text(), "quota exceeded");
        assert_eq!(upstream.runs("search"), 3);
        for index in [0, 1] {
            umcp.wait_for_event("credential.rested", json!({"index": index})).await;
        }
    }
}

#[tokio::test]
async fn a_call_that_has_asked_a_question_is_not_begun_again_for_an_errors_text() {
    for (upstream_era, agent_era) in [(Legacy, Legacy), (Modern, Legacy), (Modern, Modern)] {
        let upstream = Upstream::http(upstream_era);
        upstream.tool("order", move |call| async move {
            if upstream_era == Legacy {
                call.ask("roots/list", json!({})).await;
            } else if call.params["inputResponses"].is_null() {
                let asked = json!({"q": {"method": "roots/list", "params": {}}});
                return Reply::Result(json!({"resultType": "input_required", "inputRequests": asked}));
            }
            Reply::Result(
                json!({"content": [{"type": "text", "text": "half done: quota exceeded"}], "isError": true}),
            )
        });
        let settings = json!({"restOn": {"message": "quota exceeded"}});
        let umcp = with_keys(&upstream, settings, &["key-a", "key-b"]).start().await;
        let agent = Agent::new(&umcp.url(), agent_era).answering().connect().await;
        let answer = agent.call_answering("t_a_order", json!({}), &|_| json!({"roots": []})).await;
        assert_eq!(answer.failure(), "half done: quota exceeded");
        assert_eq!(upstream.runs("order"), if upstream_era == Legacy { 1 } else { 2 });
    }
}

#[tokio::test]
async fn the_only_key_comes_back_after_one_refusal_and_then_serves_a_crowd() {
    let upstream = Upstream::http(Modern);
    let umcp = with_keys(&upstream, json!({}), &["key-a"]).start().await;
    let agent = umcp.agent(Modern).await;
    upstream.accept_keys(&[]);
    assert_contains(agent.call("t_a_whoami", json!({})).await.failure(), "try again in");
    upstream.accept_keys(&["key-a"]);
    umcp.wait_for_metric("umcp_credentials", &[("state", "ready")], 1.0).await;
    assert_eq!(join_all((0..20).map(|_| whoami(&agent))).await, ["key-a"; 20]);
    umcp.wait_for_event("credential.recovered", json!({"index": 0})).await;
}

#[tokio::test]
async fn failover_stays_on_a_key_until_it_is_refused() {
    let upstream = Upstream::http(Legacy);
    let umcp =
        with_keys(&upstream, json!({"rotation": "failover"}), &["key-a", "key-b", "key-c"]).start().await;
    let agent = umcp.agent(Legacy).await;
    assert_eq!([whoami(&agent).await, whoami(&agent).await], ["key-a", "key-a"]);
    upstream.accept_keys(&["key-b", "key-c"]);
    assert_eq!([whoami(&agent).await, whoami(&agent).await], ["key-b", "key-b"]);
}

#[tokio::test]
async fn a_running_call_finishes_on_its_retired_key_whose_sessions_and_children_then_end() {
    for upstream in [Upstream::http(Legacy), Upstream::stdio(Legacy)] {
        let umcp = with_keys(&upstream, json!({}), &["key-old"]).start().await;
        let agent = umcp.agent(Legacy).await;
        let mut running = agent.begin_call("t_a_wait", json!({"text": "done"}));
        running.expect("notifications/progress").await;
        umcp.folder.secret("keys", &files(&["key-new"]));
        umcp.wait_for_event("secret.reloaded", json!({"providerId": "t.a", "total": 1})).await;
        assert_eq!(whoami(&agent).await, "key-new");
        upstream.release();
        assert_eq!(running.finish().await.text(), "done");

        let mut owners = HashMap::new();
        for seen in upstream.all_seen().into_iter().filter(|seen| seen.session.is_some()) {
            assert_eq!(*owners.entry(seen.session).or_insert(seen.key.clone()), seen.key);
        }
        until("the old key's sessions to end", async || {
            let sessions = upstream.all_seen().into_iter().filter(|seen| seen.method == "initialize");
            upstream.open_sessions() <= sessions.filter(|seen| seen.key == "key-new").count()
        })
        .await;
    }
}

#[tokio::test]
async fn the_stream_for_list_changes_moves_to_a_good_key() {
    for era in ERAS {
        let upstream = Upstream::http(era);
        let umcp = with_keys(&upstream, json!({}), &["key-old"]).start().await;
        until("a stream", async || upstream.open_streams() > 0).await;
        umcp.folder.secret("keys", &files(&["key-bad", "key-new"]));
        upstream.accept_keys(&["key-new"]);
        let opens = if era == Legacy { "GET" } else { "subscriptions/listen" };
        until("a new stream", async || upstream.seen(opens).iter().any(|seen| seen.key == "key-new")).await;
        upstream.set_tools(&["later"]);
        let agent = umcp.agent(Modern).await;
        until("the new list", async || {
            upstream.broadcast("notifications/tools/list_changed", json!({})).await;
            agent.tool_names().await == ["t_a_later"]
        })
        .await;
    }
}

#[tokio::test]
async fn a_secret_that_is_late_or_briefly_empty_is_reported_and_costs_no_call_once_read() {
    let upstream = Upstream::http(Modern);
    let provider = upstream.provider_with(json!({"headers": {"X-Api-Key": {"file": "token"}}}));
    let umcp = Umcp::start(config([("a", provider)])).await;
    let unavailable = umcp.wait_for_event("provider.unavailable", json!({})).await;
    assert_contains(unavailable["context"]["error"].as_str().unwrap(), "token does not exist");
    assert!(upstream.all_seen().is_empty());
    assert_eq!(umcp.metric("umcp_secret_last_reload_successful", &[]).await, 0.0);

    umcp.folder.write("token", "key-a\n");
    umcp.wait_for_event("tool.discovered", json!({})).await;
    umcp.wait_for_metric("umcp_secret_last_reload_successful", &[], 1.0).await;
    umcp.folder.write("token", "");
    umcp.wait_for_event("secret.unreadable", json!({"setting": "headers.X-Api-Key", "kept": 1})).await;
    assert_eq!(whoami(&umcp.agent(Modern).await).await, "key-a");
    assert!(umcp.metric("umcp_secret_reloads_total", &[("result", "error")]).await >= 1.0);
}

#[tokio::test]
async fn state_returns_to_the_key_that_made_it() {
    let upstream = Upstream::http(Modern);
    let rounds = Arc::new(Mutex::new(Vec::new()));
    let noted = rounds.clone();
    upstream.on("tools/call ask", move |call| {
        noted.lock().push(call.key.clone());
        async move { call.usual().await }
    });
    let umcp = with_keys(&upstream, json!({}), &["key-a", "key-b"]).start().await;
    for era in ERAS {
        let agent = Agent::new(&umcp.url(), era).answering().connect().await;
        let question = json!({"method": "roots/list", "params": {}});
        agent.call_answering("t_a_ask", question, &|_| json!({"roots": []})).await.text();
    }
    assert_eq!(*rounds.lock(), ["key-a", "key-a", "key-b", "key-b"]);
}

#[tokio::test]
async fn old_and_new_inbound_tokens_overlap() {
    let upstream = Upstream::http(Modern);
    let settings =
        merge(config([("a", upstream.provider())]), json!({"server": {"auth": {"bearer": {"dir": "in"}}}}));
    let umcp = Umcp::with(settings).secret("in", &files(&["old-token"])).start().await;
    let status = async |token: &str| {
        let agent = Agent::new(&umcp.url(), Modern).header("authorization", &format!("Bearer {token}"));
        agent.request("tools/list", json!({})).await.status
    };
    assert_eq!([status("old-token").await, status("new-token").await], [200, 401]);
    umcp.folder.secret("in", &files(&["old-token", "new-token"]));
    assert_eq!([status("new-token").await, status("old-token").await], [200, 200]);
    umcp.folder.secret("in", &files(&["new-token"]));
    until("the old token to be refused", async || status("old-token").await == 401).await;
    assert_eq!(status("new-token").await, 200);
}

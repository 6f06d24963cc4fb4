//! Upstreams that meet what they do not know with something other than a JSON-RPC error.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_legacy_upstream_that_stumbles_over_the_probe_is_reached() {
    let replies: [fn() -> Reply; 4] =
        [|| Reply::status(500), || Reply::status(501), || Reply::Drop, || Reply::Hang];
    join_all(replies.map(async |reply| {
        let upstream = Upstream::http(Legacy);
        upstream.intercept(move |seen| (seen.method == "server/discover").then(reply));
        let umcp = Umcp::before(&upstream).await;
        umcp.wait_for_event("tool.registered", json!({"finalName": "t_a_echo"})).await;
        assert_eq!(umcp.agent(Modern).await.call("t_a_echo", json!({"text": "in"})).await.text(), "in");
    }))
    .await;
}

#[tokio::test]
async fn a_modern_upstream_that_is_slow_to_answer_the_probe_is_reached() {
    let upstream = Upstream::http(Modern);
    upstream.freeze(true);
    let umcp = Umcp::before(&upstream).await;
    upstream.freeze(false);
    umcp.wait_for_event("protocol.negotiated", json!({"handshake": "server/discover"})).await;
    assert!(umcp.events("provider.unavailable", json!({})).is_empty());
}

#[tokio::test]
async fn a_bare_404_for_another_list_costs_neither_the_tools_nor_the_session() {
    let upstream = Upstream::http(Legacy);
    upstream.set_list("resources", json!([{"uri": "test://one", "name": "one"}]));
    upstream.on("resources/templates/list", |_| async { Reply::status(404) });
    let umcp = Umcp::before(&upstream).await;
    umcp.wait_for_event("list.incomplete", json!({"method": "resources/templates/list"})).await;
    let agent = umcp.agent(Legacy).await;
    assert_eq!(agent.call("t_a_echo", json!({"text": "in"})).await.text(), "in");
    assert_eq!(agent.list("resources/list", "resources").await.len(), 1);
    assert_eq!(upstream.seen("initialize").len(), 2, "umcp's own session and the agent's");
}

//! Every call is counted once, however it ends.

use super::*;
use crate::pipeline::observe::Observe;
use crate::telemetry::metrics::render;

fn sample(name: &str, label: &str) -> String {
    let is_it = |line: &&str| [name, "t.observed", label].iter().all(|part| line.contains(part));
    render().unwrap().lines().find(is_it).unwrap().rsplit(' ').next().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn each_ending_is_counted_once_with_its_duration() {
    let observe = Observe { metrics: Some(metrics("t.observed")), log_arguments: Arc::new(true.into()) };
    let stack = Arc::<Script>::default().behind(observe);
    send(&stack, steps(json!([2]))).await.unwrap();
    send(&stack, request(json!({ "result": { "isError": true } }))).await.unwrap();
    send(&stack, steps(json!(["fail"]))).await.unwrap_err();
    let abandoned = begin(&stack, steps(json!([9]))).await;
    assert_eq!(sample("umcp_tool_calls_in_flight", ""), "1");
    abandoned.abort();
    abandoned.await.unwrap_err();

    for outcome in ["\"ok\"", "tool_error", "unavailable", "cancelled"] {
        assert_eq!(sample("umcp_tool_calls_total", outcome), "1", "{outcome}");
    }
    assert_eq!(sample("umcp_tool_call_duration_seconds_sum", ""), "2");
    assert_eq!(sample("umcp_tool_calls_in_flight", ""), "0");
}

//! `timeout` and `maxTimeout`.

use super::*;
use crate::config::{Provider, ToolRule};
use crate::pipeline::deadline::Deadline;

async fn ending(request: Request, rule: Option<&ToolRule>) -> (Option<&'static str>, u64) {
    let provider = Provider { timeout: 10 * SECOND, max_timeout: 30 * SECOND, ..Provider::default() };
    let stack = Arc::<Script>::default().behind(Deadline::new(&provider, rule));
    match begin(&stack, request).await.await.unwrap() {
        (Err(CallError::Timeout { setting, .. }), seconds) => (Some(setting), seconds),
        (reply, seconds) => (reply.map(|_| None).unwrap(), seconds),
    }
}

#[tokio::test(start_paused = true)]
async fn progress_restarts_the_timeout_up_to_the_ceiling() {
    assert_eq!(ending(steps(json!([11])), None).await, (Some("timeout"), 10));
    assert_eq!(ending(steps(json!([9, "progress", 9])), None).await, (None, 18));
    assert_eq!(ending(steps(json!([9, "progress", 9, "log", 9])), None).await, (Some("timeout"), 19));
    let busy = json!([9, "progress", 9, "progress", 9, "progress", 9]);
    assert_eq!(ending(steps(busy), None).await, (Some("maxTimeout"), 30));
}

#[tokio::test(start_paused = true)]
async fn an_open_question_is_no_silence() {
    let (request, _unanswered) = watched(json!({ "steps": ["ask"] }));
    assert_eq!(ending(request, None).await, (Some("maxTimeout"), 30));
}

#[tokio::test(start_paused = true)]
async fn a_tool_has_its_own_timeout() {
    let rule = ToolRule { timeout: Some(2 * SECOND), ..ToolRule::default() };
    assert_eq!(ending(steps(json!([3])), Some(&rule)).await, (Some("timeout"), 2));
}

//! Tells a stream which lists have changed since it last heard.

use tokio::sync::watch;

use crate::gateway::Generations;

/// For each of [`Generations`]: its notification, and its name in a listen filter.
pub const LISTS: [(&str, &str); 3] = [
    ("notifications/tools/list_changed", "toolsListChanged"),
    ("notifications/prompts/list_changed", "promptsListChanged"),
    ("notifications/resources/list_changed", "resourcesListChanged"),
];

/// What a session has seen that another process began: the tools may have been others there.
pub const SEEN_ELSEWHERE: Generations = [u64::MAX, 0, 0];

/// Waits for a list that differs from `seen`, marks it seen and returns its place in [`LISTS`].
pub async fn next(
    published: &mut watch::Receiver<Generations>,
    seen: &parking_lot::Mutex<Generations>,
) -> usize {
    loop {
        let now = *published.borrow_and_update();
        let behind = seen.lock().iter().zip(now).position(|(seen, now)| *seen != now);
        if let Some(list) = behind {
            seen.lock()[list] = now[list];
            return list;
        }
        if published.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

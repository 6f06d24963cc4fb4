//! Reads every page of a provider's lists.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::link::Session;
use crate::call::CallError;
use crate::catalog::{Freshness, Item, Kind, Listing};
use crate::telemetry::events::{DefinitionDropped, ListCached, ListIncomplete};
use crate::wire::{Object, code, json};

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 10_000;
const MAX_ITEMS: usize = 50_000;
const MAX_BYTES: usize = 64 << 20;

/// The faults of the last reading, so that each is logged once and not at every refresh.
pub type Reported = HashSet<(&'static str, Option<String>, String)>;

/// The reason for leaving out an entry whose name or URI an earlier one has.
pub const REPEATED: &str = "it is listed more than once, and only the first is served";

struct List {
    items: Vec<Arc<Item>>,
    freshness: Option<Freshness>,
    /// The name of each entry that was left out, and why.
    dropped: Vec<(Option<String>, String)>,
    incomplete: Option<String>,
}

impl List {
    fn of(items: Vec<Arc<Item>>) -> Self {
        Self { items, freshness: None, dropped: Vec::new(), incomplete: None }
    }
}

/// Fails if the tools cannot be listed. Any other list that fails keeps what it had.
pub async fn discover(
    session: &Session,
    before: Option<&Listing>,
    reported: &mut Reported,
) -> Result<Listing, CallError> {
    let known = |kind| before.map_or(&[][..], |before| before.items(kind));
    let walks = join_all(Kind::ALL.map(|kind| walk(session, kind, known(kind)))).await;
    let mut listing =
        Listing { server: session.server.clone(), lists: Default::default(), freshness: [None; 4] };
    let (provider_id, mut faults) = (session.link.provider_id(), Reported::new());
    for (kind, walked) in Kind::ALL.into_iter().zip(walks) {
        let (method, offered) = (kind.method().as_str(), session.server.has(&[kind.capability()]));
        let list = match walked {
            Ok(list) => list,
            Err(CallError::Rpc { error, .. })
                if !offered || (kind != Kind::Tools && error.code() == code::METHOD_NOT_FOUND) =>
            {
                List::of(Vec::new())
            }
            Err(error)
                if kind == Kind::Tools || matches!(error, CallError::SessionLost | CallError::Refused(_)) =>
            {
                return Err(error);
            }
            Err(error) => List { incomplete: Some(error.to_string()), ..List::of(known(kind).to_vec()) },
        };
        let mut is_new = |name: &Option<String>, reason: &String| {
            let fault = (method, name.clone(), reason.clone());
            !reported.contains(&fault) & faults.insert(fault)
        };
        for (name, reason) in list.dropped.iter().filter(|(name, reason)| is_new(name, reason)) {
            DefinitionDropped { provider_id, method, upstream_name: name.as_deref(), reason }.emit();
        }
        if let Some(reason) = list.incomplete.filter(|reason| is_new(&None, reason)) {
            ListIncomplete { provider_id, method, reason: &reason }.emit();
        }
        if let Some(fresh) = list.freshness.filter(|fresh| !fresh.ttl.is_zero()) {
            ListCached { provider_id, method, ttl_ms: fresh.ttl, scope: fresh.scope(), pages_from_cache: 0 }
                .emit();
        }
        (listing.lists[kind as usize], listing.freshness[kind as usize]) = (list.items, list.freshness);
    }
    *reported = faults;
    Ok(listing)
}

async fn walk(session: &Session, kind: Kind, known: &[Arc<Item>]) -> Result<List, CallError> {
    let (link, mut list) = (&session.link, List::of(Vec::new()));
    // Some servers have tools and forget to say so.
    if kind != Kind::Tools && !session.server.has(&[kind.capability()]) {
        return Ok(list);
    }
    // An entry that has not changed stays the same allocation, so that what was built on it is kept.
    let known: HashMap<_, _> = known.iter().map(|item| (item.key.as_str(), item)).collect();
    let (mut params, mut cursors, mut keys, mut bytes) = (Object::new(), HashSet::new(), HashMap::new(), 0);
    loop {
        let page = match link.inbox.behind_calls(PAGE_TIMEOUT, link.request(kind.method(), &params)).await {
            // Some servers spell "no more" as an empty cursor, and refuse it when it comes back.
            Some(Err(CallError::Rpc { .. })) if params.text("cursor").is_some_and(|it| it.is_empty()) => {
                list.incomplete = Some("its own empty cursor was refused".into());
                return Ok(list);
            }
            Some(page) => page?,
            None => return Err(CallError::Timeout { setting: "a page of a list", after: PAGE_TIMEOUT }),
        };
        let unreadable =
            || CallError::Unreadable(format!("{} has no `{}` array", kind.method().as_str(), kind.member()));
        list.freshness = Some(list.freshness.into_iter().fold(Freshness::of(&page), Freshness::and));
        let on_earlier_pages: usize = list.items.len();
        for text in page.get(kind.member()).and_then(|all| json::elements(all)).ok_or_else(unreadable)? {
            bytes += text.len();
            if list.items.len() + list.dropped.len() == MAX_ITEMS || bytes > MAX_BYTES {
                list.incomplete =
                    Some(format!("it is over the limit of {MAX_ITEMS} entries or {} MiB", MAX_BYTES >> 20));
                return Ok(list);
            }
            match Item::new(kind, text, link.is_modern() && link.is_http()) {
                Ok(item) => match *keys.entry(item.key.clone()).or_insert(list.items.len()) {
                    first if first == list.items.len() => {
                        list.items.push(match known.get(item.key.as_str()) {
                            Some(&same) if **same == item => same.clone(),
                            _ => item.into(),
                        })
                    }
                    // Pages may overlap.
                    first if first < on_earlier_pages && *list.items[first] == item => {}
                    _ => list.dropped.push((Some(item.key), REPEATED.into())),
                },
                Err(reason) => list.dropped.push((json::text(text, kind.key()).map(String::from), reason)),
            }
        }
        let Some(cursor) = page.get("nextCursor").map(|cursor| Bytes::copy_from_slice(cursor)) else {
            return Ok(list);
        };
        bytes += cursor.len();
        if !cursors.insert(cursor.clone()) {
            list.incomplete = Some("a cursor repeats".into());
        } else if cursors.len() == MAX_PAGES || bytes > MAX_BYTES {
            list.incomplete =
                Some(format!("it is over the limit of {MAX_PAGES} pages or {} MiB", MAX_BYTES >> 20));
        }
        if list.incomplete.is_some() {
            return Ok(list);
        }
        params.set("cursor", cursor);
    }
}

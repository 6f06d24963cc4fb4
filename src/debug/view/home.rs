//! The first screen: providers with their health, keys and tools, above the live calls.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::app::App;
use super::capture::Capture;
use super::feed::Filter;
use super::text::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, Lines, NAME, PLAIN, labelled, line, span};
use crate::debug::state::{Health, Offering, Tool};

pub enum Node<'a> {
    Provider(&'a Offering, Option<&'a Health>),
    Tool(&'a Tool),
}

/// Each provider, followed by those of its tools that the search finds.
pub fn nodes<'a>(capture: &'a Capture, filter: &Filter) -> Vec<Node<'a>> {
    let mut nodes = Vec::new();
    for provider in &capture.catalog.providers {
        nodes.push(Node::Provider(provider, capture.health.iter().find(|health| health.id == provider.id)));
        let found =
            provider.tools.iter().filter(|tool| filter.finds(&tool.name) || filter.finds(&provider.id));
        nodes.extend(found.map(Node::Tool));
    }
    nodes
}

fn status(health: Option<&Health>) -> (&str, Style) {
    match health.map_or("connecting", |health| &health.status) {
        word @ "up" => (word, GOOD),
        word @ "down" => (word, BAD),
        word => (word, DOUBTFUL),
    }
}

impl Node<'_> {
    fn row(&self) -> Line<'static> {
        let (provider, health) = match self {
            Self::Tool(tool) => return line(format!("  {}", tool.name), PLAIN),
            Self::Provider(provider, health) => (provider, *health),
        };
        let (word, style) = status(health);
        let mut row = vec![span("● ", style), span(&provider.id, BOLD), span(format!(" {word}"), style)];
        if let Some(keys) = health.map(|health| &health.keys).filter(|keys| keys.len() > 1) {
            let ready = keys.iter().filter(|key| key.resting_seconds.is_none()).count();
            row.push(span(
                format!(" keys {ready}/{}", keys.len()),
                if ready < keys.len() { DOUBTFUL } else { DIM },
            ));
        }
        row.into()
    }

    pub fn about(&self) -> Lines {
        match self {
            Self::Provider(provider, health) => about_provider(provider, *health),
            Self::Tool(tool) => about_tool(tool),
        }
    }
}

fn about_provider(provider: &Offering, health: Option<&Health>) -> Lines {
    let mut lines = Lines::new();
    if let Some(Health { error: Some(error), suggestions, .. }) = health {
        lines.push(line(error, BAD));
        lines.extend(suggestions.iter().map(|suggestion| labelled("Try", suggestion)));
    }
    lines.push(labelled("Address", &provider.address));
    lines.extend(provider.handshake["protocolVersion"].as_str().map(|version| labelled("Protocol", version)));
    let listed = Some(provider.tools.len()).filter(|listed| *listed < provider.tool_count);
    let listed = listed.map(|listed| format!(", of which the view lists {listed}")).unwrap_or_default();
    lines.push(labelled("Tools", format!("{}{listed}", provider.tool_count)));
    for key in health.iter().flat_map(|health| &health.keys) {
        let mut row = labelled(&key.name, format!("{} ", key.masked));
        row.push_span(match (key.resting_seconds, key.reason.as_deref().unwrap_or_default()) {
            (Some(left), reason) => span(format!("resting {left} s: {reason}"), DOUBTFUL),
            (None, _) => span("ready", GOOD),
        });
        lines.push(row);
    }
    lines
}

fn about_tool(tool: &Tool) -> Lines {
    let mut lines = vec![labelled("Upstream name", &tool.upstream_name)];
    lines.extend(tool.description.lines().map(|text| line(text, PLAIN)));
    lines.push(Line::default());
    lines.extend(tool.parameters.iter().map(|parameter| {
        let kind = format!(" {}{}", parameter.kind, if parameter.required { ", required" } else { "" });
        Line::from(vec![span(&parameter.name, NAME), span(kind, DIM)])
    }));
    lines
}

pub fn draw(app: &mut App, frame: &mut Frame, area: Rect, capture: &Capture) {
    let [above, below] = Layout::vertical([Constraint::Fill(5), Constraint::Fill(4)]).areas(area);
    let [left, right] = Layout::horizontal([Constraint::Fill(4), Constraint::Fill(5)]).areas(above);
    let (nodes, left) =
        (nodes(capture, &app.filter), text::boxed(frame, left, "Providers and tools", !app.is_on_calls));
    app.node = app.node.min(nodes.len().saturating_sub(1));
    text::keep_in_sight(&mut app.top, app.node, left);
    let row = |(at, node): (usize, &Node)| text::marked(node.row(), at == app.node && !app.is_on_calls);
    let rows = nodes.iter().enumerate().skip(app.top).take(left.height.into());
    text::page(frame, left, &rows.map(row).collect::<Lines>(), &mut 0);

    let (title, about) = match nodes.get(app.node) {
        Some(node @ Node::Provider(provider, _)) => (&*provider.id, node.about()),
        Some(node @ Node::Tool(tool)) => (&*tool.name, node.about()),
        None => ("No providers", Lines::new()),
    };
    let right = text::boxed(frame, right, title, false);
    text::page(frame, right, &text::wrap(&about, right.width), &mut 0);

    let calls = &capture.tally.calls;
    let title =
        format!("Calls: {} running, {} ended, {} failed", capture.running(), calls.count, calls.failed);
    let below = text::boxed(frame, below, &title, app.is_on_calls);
    app.feed.draw(frame, below, capture, &app.filter);
}

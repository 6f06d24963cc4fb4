//! What a job sends and gets back. The agent and the upstream both read it, so each can check the other.

use bytes::Bytes;

use crate::payload::{self, Payload};
use crate::setup::{Job, Setup, Shape};

pub const PROMPT: &str = "review";
pub const RESOURCE: &str = "file:///reports/latest.txt";
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

/// A message in parts, so that a large payload is never copied.
pub type Rope = Vec<Bytes>;

pub struct Script {
    pub setup: Setup,
    pub tools: Bytes,
    /// The name and the value of a large argument.
    pub argument: Option<(&'static str, Payload)>,
    pub answer: Payload,
    /// The members of a result that stand before and after the answer.
    pub frame: (&'static str, &'static str),
}

impl Script {
    pub fn new(setup: Setup) -> Self {
        let tools = payload::tools(setup.tools);
        let argument = match setup.job {
            Job::Arguments(shape, size) => {
                let (name, pointer) = match shape {
                    Shape::Structured => ("rows", "/params/arguments/rows"),
                    _ => ("body", "/params/arguments/body"),
                };
                Some((name, Payload::new(payload::generate(shape, size), pointer)))
            }
            _ => None,
        };
        let raw = match setup.job {
            Job::Result(shape, size) => payload::generate(shape, size),
            Job::Resource(size) => payload::generate(Shape::Plain, size),
            Job::List => tools.clone(),
            _ => payload::generate(Shape::Plain, 100),
        };
        // A tool's frame ends inside `structuredContent`, where the upstream echoes the call's `page`.
        let (before, after, pointer) = match setup.job {
            Job::List => (r#""tools":"#, "", "/result/tools"),
            Job::Prompt => (
                r#""messages":[{"role":"user","content":{"type":"text","text":"#,
                "}}]",
                "/result/messages/0/content/text",
            ),
            Job::Resource(_) => (
                r#""contents":[{"uri":"file:///reports/latest.txt","mimeType":"text/plain","text":"#,
                "}]",
                "/result/contents/0/text",
            ),
            Job::Result(Shape::Structured, _) => {
                (r#""content":[],"structuredContent":{"rows":"#, ",", "/result/structuredContent/rows")
            }
            Job::Result(Shape::Base64, _) => (
                r#""content":[{"type":"image","mimeType":"image/png","data":"#,
                r#"}],"structuredContent":{"#,
                "/result/content/0/data",
            ),
            _ => (
                r#""content":[{"type":"text","text":"#,
                r#"}],"structuredContent":{"#,
                "/result/content/0/text",
            ),
        };
        Self { setup, tools, argument, answer: Payload::new(raw, pointer), frame: (before, after) }
    }
}

/// The arguments of a tool call, without the closing brace.
pub fn arguments(page: i64) -> String {
    format!(
        r#"{{"query":"connection pool timeout","page":{page},"limit":20,"sort":"updated","labels":["bug"]"#
    )
}

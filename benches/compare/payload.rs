//! Seeded message contents, and a check that they arrived intact which costs one comparison.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::setup::{CAPTURES, KIB, Shape};

/// A JSON value, and its place in a message.
pub struct Payload {
    pub raw: Bytes,
    pointer: &'static str,
    parsed: OnceLock<Value>,
}

impl Payload {
    pub fn new(raw: Bytes, pointer: &'static str) -> Self {
        Self { raw, pointer, parsed: OnceLock::new() }
    }

    /// Parses a message and says whether it holds the payload. Where the payload's bytes are unchanged,
    /// only the rest is parsed, so that the checks do not limit the load.
    pub fn parse(&self, message: &[u8]) -> Result<(Value, bool)> {
        let start = memchr::memmem::find(message, &self.raw[..self.raw.len().min(32)]);
        let around = start.and_then(|at| Some((&message[..at], message[at..].strip_prefix(&*self.raw)?)));
        let (parsed, expected) = match around {
            Some((before, after)) => (parse(&[before, b"true", after].concat())?, &Value::Bool(true)),
            None => {
                let expected = self.parsed.get_or_init(|| parse(&self.raw).expect("payloads are JSON"));
                (parse(message)?, expected)
            }
        };
        let intact = parsed.pointer(self.pointer) == Some(expected);
        Ok((parsed, intact))
    }
}

pub fn parse(message: &[u8]) -> Result<Value> {
    serde_json::from_slice(message).with_context(|| format!("not JSON: {}", excerpt(message)))
}

pub fn excerpt(message: &[u8]) -> String {
    String::from_utf8_lossy(&message[..message.len().min(600)]).into_owned()
}

const WORDS: &str = "the of and to in is that for it as with request server Kubernetes returns error value \
    configuration between latency file GitHub 2031 release, however, service. Each query index page token \
    skip task result stream open closed branch review deploy 404 cluster memory thread build (optional) user's";

fn sentence(rng: &mut Rng, words: usize) -> String {
    let all: Vec<_> = WORDS.split(' ').collect();
    (0..words).map(|_| all[rng.usize(..all.len())]).collect::<Vec<_>>().join(" ")
}

/// About `size` bytes of JSON: a string, or an array of objects for `Shape::Structured`.
pub fn generate(shape: Shape, size: usize) -> Bytes {
    if let Shape::Captured(index) = shape {
        let folder = std::env::var("BENCH_CAPTURES").expect("benches/run.sh sets BENCH_CAPTURES");
        return std::fs::read(format!("{folder}/{}", CAPTURES[index])).expect("a captured payload").into();
    }
    let mut rng = Rng::with_seed(7);
    let mut pieces = Vec::new();
    let mut text = String::from(if shape == Shape::Structured { "[" } else { "\"" });
    // Pieces repeat only after more bytes than a branch predictor can learn.
    while text.len() < size.min(256 * KIB) {
        text += pieces.push_mut(piece(shape, &mut rng));
    }
    for piece in pieces.iter().cycle() {
        if text.len() >= size {
            break;
        }
        text += piece;
    }
    if shape == Shape::Structured {
        text.pop();
    }
    text.push(if shape == Shape::Structured { ']' } else { '"' });
    text.into()
}

fn piece(shape: Shape, rng: &mut Rng) -> String {
    match shape {
        Shape::Plain | Shape::Captured(_) => sentence(rng, 12) + ". ",
        Shape::Base64 => BASE64_STANDARD.encode((0..768).map(|_| rng.u8(..)).collect::<Vec<_>>()),
        Shape::Escapes => {
            let escapes = [r"\n", r"\n\t", r#"\""#, r#"\": \""#, r"\\", r"\r\n", r"\u00e9", "ü→"];
            sentence(rng, 1) + escapes[rng.usize(..escapes.len())]
        }
        Shape::Structured => {
            let row = json!({
                "id": rng.u32(..), "title": sentence(rng, 5), "score": f64::from(rng.u16(..)) / 64.0,
                "open": rng.bool(), "labels": [sentence(rng, 1), sentence(rng, 1)],
                "author": { "login": sentence(rng, 1), "team": null },
            });
            format!("{row},")
        }
    }
}

/// The upstream's name for its tool number `index`.
pub fn tool_name(index: usize) -> String {
    format!("search_{index:04}")
}

/// An array of tool definitions. Their schemas differ, so that none can be compiled once for all.
pub fn tools(count: usize) -> Bytes {
    let mut rng = Rng::with_seed(11);
    let row = json!({
        "type": "object", "required": ["id", "title"],
        "properties": {
            "id": { "type": "integer", "minimum": 0 }, "title": { "type": "string" },
            "score": { "type": "number" }, "open": { "type": "boolean" },
            "labels": { "type": "array", "items": { "type": "string" } }, "author": { "type": "object" },
        },
    });
    let tool = |index| {
        json!({
            "name": tool_name(index),
            "description": sentence(&mut rng, 30),
            "inputSchema": {
                "type": "object", "required": ["query", "page"], "additionalProperties": false,
                "properties": {
                    "query": { "type": "string", "minLength": 1, "description": sentence(&mut rng, 8) },
                    "page": { "type": "integer", "minimum": 0 },
                    "limit": { "type": "integer", "minimum": 1, "maximum": 100 + index },
                    "sort": { "type": "string", "enum": ["relevance", "created", "updated"] },
                    "labels": { "type": "array", "items": { "type": "string" }, "maxItems": 20 },
                    "body": { "type": "string" },
                    "rows": { "type": "array", "items": row },
                },
            },
            "annotations": { "readOnlyHint": true },
        })
    };
    (0..count).map(tool).collect::<Value>().to_string().into()
}

/// An API key, in one of the styles that services issue.
pub fn secret(index: usize) -> String {
    let mut rng = Rng::with_seed(1000 + index as u64);
    let prefix = ["sk-", "ghp_", "tvly-", ""][index % 4];
    prefix.chars().chain(std::iter::repeat_with(|| rng.alphanumeric()).take(40)).collect()
}

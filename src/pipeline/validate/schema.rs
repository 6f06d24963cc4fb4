//! A tool's compiled schema, the limits on it, and which of its verdicts can be trusted.

use std::collections::HashSet;
use std::time::Instant;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::json::JsonText;
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::meter::{self, Allowance, Metered, Spent};
use super::{abridge, faults};
use crate::wire::json::{self, Scanner, Token, Tokens};

const MAX_SIZE: usize = 256 * 1024;
const MAX_PATTERNS: usize = 128;
/// For a compiled pattern, and again for the states that it caches.
const MAX_PATTERN_SIZE: usize = 1024 * 1024;
const MAX_BACKTRACKS: usize = 10_000;
/// The meter does not see `$ref` follow `$ref`, so a schema with more objects than this needs a large stack.
const MAX_SHALLOW_OBJECTS: usize = 256;
/// Each key and value of the arguments takes 32 bytes while they are checked.
const MAX_TOKENS: usize = 2 * 1024 * 1024;

pub struct Schema {
    validator: Validator<Metered>,
    pub is_shallow: bool,
    pub has_patterns: bool,
    /// A length in characters beyond which the schema cannot tell one string from another, if there is one.
    pub alike_beyond: Option<usize>,
    has_rounded_numbers: bool,
    /// OpenAPI's `nullable` is no JSON Schema keyword, but a server that lists it does take `null`.
    has_nullable: bool,
}

pub fn allows_any_object(schema: &[u8]) -> bool {
    let mut constrains = false;
    let walk = Scanner::new(schema).object(|scanner, key| {
        constrains |= !matches!(
            (key, scanner.value()?),
            (br#""type""#, br#""object""#)
                | (br#""properties""#, b"{}")
                | (br#""$schema""# | br#""title""# | br#""description""#, _)
        );
        Ok(())
    });
    walk.is_ok() && !constrains
}

/// Whether a schema is worth compiling before any call, to report it: it is too large, or a `$ref` leads nowhere plain.
pub fn looks_broken(schema: &[u8]) -> bool {
    let leads_nowhere = |reference: &str| {
        let Some(pointer) = reference.strip_prefix('#').filter(|it| it.is_empty() || it.starts_with('/'))
        else {
            return true;
        };
        let step = |value, name: &str| match name.parse::<usize>() {
            Ok(index) => json::elements(value)?.get(index).copied(),
            Err(_) => json::member(value, name),
        };
        pointer.split('/').skip(1).try_fold(schema, step).is_none()
    };
    /// Following one costs a pass over the schema.
    const FOLLOWED: usize = 16;
    let mut seen = HashSet::new();
    schema.len() > MAX_SIZE
        || memchr::memmem::find_iter(schema, br#""$ref""#)
            .filter_map(|at| {
                let value = schema[at + 6..].trim_ascii_start().strip_prefix(b":")?;
                json::string(Scanner::new(value).value().ok()?)
            })
            .filter(|reference| seen.insert(reference.clone()))
            .take(FOLLOWED)
            .any(|reference| leads_nowhere(&reference))
}

impl Schema {
    pub fn compile(text: &[u8]) -> Result<Self, String> {
        if text.len() > MAX_SIZE {
            return Err(format!("the schema is larger than the limit of {} KiB", MAX_SIZE / 1024));
        }
        let value: Value = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let (mut objects, mut patterns, mut has_nullable) = (0, HashSet::new(), false);
        let (mut unvisited, mut alike_beyond) = (vec![&value], Some(0));
        while let Some(value) = unvisited.pop() {
            unvisited.extend(value.as_array().into_iter().flatten());
            let Some(object) = value.as_object() else { continue };
            unvisited.extend(object.values());
            objects += 1;
            alike_beyond = alike_beyond.and_then(|length| Some(abridge::alike_beyond(value)?.max(length)));
            has_nullable |= value["nullable"] == true;
            patterns.extend(value["pattern"].as_str());
            patterns.extend(value["patternProperties"].as_object().into_iter().flatten().map(|it| &**it.0));
        }
        if patterns.len() > MAX_PATTERNS {
            return Err(format!("the schema has more patterns than the limit of {MAX_PATTERNS}"));
        }
        let engine = PatternOptions::fancy_regex()
            .backtrack_limit(MAX_BACKTRACKS)
            .size_limit(MAX_PATTERN_SIZE)
            .dfa_size_limit(MAX_PATTERN_SIZE);
        // Formats and content are annotations, also in the drafts that allow asserting them.
        let options = jsonschema::options_for::<Metered>()
            .offline()
            .with_pattern_options(engine)
            .should_validate_formats(false)
            .without_content_media_type_support("application/json");
        let options = ["base64", "base64url", "base32", "base32hex", "base16"]
            .into_iter()
            .fold(options, |options, encoding| options.without_content_encoding_support(encoding));
        let build = || options.build(&value).map_err(|error| format!("#{}: {error}", error.instance_path()));
        let validator = meter::run(&Allowance::ASIDE, Instant::now(), false, 0, build)
            .map_err(|Spent| "the schema could not be compiled within the limits")??;
        Ok(Self {
            validator,
            is_shallow: objects <= MAX_SHALLOW_OBJECTS,
            has_patterns: !patterns.is_empty(),
            alike_beyond: alike_beyond.filter(|_| patterns.is_empty()),
            has_rounded_numbers: has_rounded_numbers(text),
            has_nullable,
        })
    }

    /// What is certainly wrong with `arguments`, if anything is.
    pub fn check(
        &self,
        arguments: &[u8],
        allowance: &Allowance,
        started: Instant,
    ) -> Result<Option<String>, Spent> {
        if arguments.len() > 2 * MAX_TOKENS && Tokens::new(arguments).nth(MAX_TOKENS).is_some() {
            return Err(Spent);
        }
        // The text is JSON, so this fails only on what Rust cannot hold, such as 1e400 or a lone surrogate.
        let Ok(document) = JsonText::parse(arguments) else { return Ok(None) };
        let (root, size) = (meter::Node(document.root()), arguments.len());
        if meter::run(allowance, started, self.has_patterns, size, || self.validator.is_valid(root))? {
            return Ok(None);
        }
        let all = || self.validator.iter_errors(root).collect();
        let first = || Vec::from_iter(self.validator.validate(root).err());
        let (mut errors, complete) = match meter::run(allowance, started, self.has_patterns, size, all) {
            Ok(errors) => (errors, true),
            Err(Spent) if allowance.is_last => {
                (meter::run(allowance, Instant::now(), self.has_patterns, size, first)?, false)
            }
            Err(Spent) => return Err(Spent),
        };
        let rounded = self.has_rounded_numbers || has_rounded_numbers(arguments);
        errors.retain(|error| self.is_certain(error) && (!rounded || survives_rounding(error)));
        Ok((!errors.is_empty()).then(|| faults::describe(&errors, complete)))
    }

    fn is_certain(&self, error: &ValidationError<'_>) -> bool {
        match error.kind() {
            Kind::BacktrackLimitExceeded { .. } | Kind::Referencing(_) => false,
            Kind::Pattern { pattern } => !depends_on_dialect(pattern, error.instance()),
            Kind::PropertyNames { error } => self.is_certain(error),
            Kind::AnyOf { context } | Kind::OneOfNotValid { context }
                if !context.iter().all(|branch| branch.iter().any(|error| self.is_certain(error))) =>
            {
                false
            }
            _ => !(self.has_nullable && error.instance().is_null()),
        }
    }
}

/// Whether the regex engine of the upstream may match what ours did not. Engines differ on word characters and digits
/// beyond ASCII, on `\<` and `\>`, and on POSIX classes.
fn depends_on_dialect(pattern: &str, subject: &Value) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    has(&[r"\<", r"\>"])
        || (has(&["[:"]) && has(&[":]"]))
        || (has(&[r"\w", r"\d", r"\b", r"\B"]) && subject.as_str().is_some_and(|text| !text.is_ascii()))
}

/// Whether some number is neither a 64-bit integer nor a decimal short enough to keep its value as a float.
fn has_rounded_numbers(text: &[u8]) -> bool {
    Tokens::new(text).any(|token| match token {
        Token::Scalar(number @ [b'-' | b'0'..=b'9', ..]) => {
            let number = String::from_utf8_lossy(number);
            let is_short = number.len() <= 15 && !number.contains(['e', 'E']);
            !(is_short || number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok())
        }
        _ => false,
    })
}

/// Whether an error would stand if all numbers had been compared exactly.
fn survives_rounding(error: &ValidationError<'_>) -> bool {
    let (instance, path) = (error.instance(), error.evaluation_path().as_str());
    if path.split('/').any(|step| matches!(step, "then" | "else") || step.starts_with("unevaluated")) {
        return false;
    }
    match error.kind() {
        Kind::Minimum { limit }
        | Kind::Maximum { limit }
        | Kind::ExclusiveMinimum { limit }
        | Kind::ExclusiveMaximum { limit } => (instance.as_f64().zip(limit.as_f64()))
            .is_some_and(|(value, limit)| (value - limit).abs() > 1e-9 * limit.abs().max(1.0)),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            context.iter().all(|branch| branch.iter().any(survives_rounding))
        }
        Kind::Type { .. } => {
            instance.as_f64().is_none_or(|value| (value - value.round()).abs() > 1e-3)
                || !faults::wanted_types(error).contains("integer")
        }
        Kind::Required { .. }
        | Kind::AdditionalProperties { .. }
        | Kind::FalseSchema
        | Kind::MinItems { .. }
        | Kind::MaxItems { .. } => true,
        _ => instance.is_string() || instance.is_boolean() || instance.is_null(),
    }
}

//! Says what is wrong with arguments, a field a line. No value is repeated: the text is logged too.

use std::borrow::Cow;
use std::fmt::Write;

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::paths::LocationSegment;
use serde_json::Value;

const MAX_FAULTS: usize = 32;
/// For a field's path, and again for what is said of it.
const MAX_LENGTH: usize = 400;
/// How many levels of alternatives within alternatives are spelled out.
const MAX_LEVELS: usize = 3;

pub fn cut(text: &str) -> Cow<'_, str> {
    match &text[..text.floor_char_boundary(MAX_LENGTH)] {
        start if start.len() < text.len() => format!("{start}…").into(),
        whole => whole.into(),
    }
}

/// `complete` is false if there may be more errors than these.
pub fn describe(errors: &[ValidationError<'_>], complete: bool) -> String {
    let faults = faults(errors, MAX_LEVELS);
    let mut text = String::from("the arguments do not fit the tool's input schema, so it did not run.");
    for (field, fault) in faults.iter().take(MAX_FAULTS) {
        let _ = write!(text, "\n- {}: {}", cut(field), cut(fault));
    }
    if faults.len() > MAX_FAULTS || !complete {
        text.push_str("\n- and more: look for the same faults in the other fields");
    }
    text + "\nCorrect these and call again."
}

/// Each field with what is wrong with it, ending soon after [`MAX_FAULTS`].
fn faults(errors: &[ValidationError<'_>], levels: usize) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for error in errors {
        for fault in faults_of(error, levels) {
            if !all.contains(&fault) {
                all.push(fault);
            }
        }
        if all.len() > MAX_FAULTS {
            break;
        }
    }
    all
}

fn faults_of(error: &ValidationError<'_>, levels: usize) -> Vec<(String, String)> {
    let found = kind_of(error.instance());
    let fault = match error.kind() {
        Kind::Required { property } => {
            return vec![(field(error, property.as_str()), "is required, but missing".into())];
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let unknown =
                |name: &String| (field(error, Some(name)), "is not a known field; leave it out".into());
            return unexpected.iter().take(MAX_FAULTS + 1).map(unknown).collect();
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if levels > 0 => {
            let is_other_type = |branch: &&Vec<ValidationError<'_>>| {
                matches!(&branch[..], [only, ..] if !wanted_types(only).is_empty()
                    && only.instance_path().as_str() == error.instance_path().as_str())
            };
            match context.iter().partition::<Vec<_>, _>(is_other_type) {
                (others, near) if near.is_empty() => {
                    let types: Vec<_> = others.iter().map(|branch| wanted_types(&branch[0])).collect();
                    format!("must be of type {}, but is {found}", types.join(" or "))
                }
                (_, near) if near.len() == 1 => return faults(near[0], levels - 1),
                (_, near) => {
                    let spell = |branch: &&Vec<_>| {
                        let faults = faults(branch, levels - 1);
                        Vec::from_iter(faults.iter().take(3).map(|(field, fault)| format!("{field} {fault}")))
                            .join(", ")
                    };
                    let forms = Vec::from_iter(near.iter().take(4).map(spell)).join("; or ");
                    format!("fits none of the allowed forms: either {forms}")
                }
            }
        }
        Kind::Type { .. } => format!("must be of type {}, but is {found}", wanted_types(error)),
        Kind::Enum { options } => format!("must be one of {options}"),
        Kind::Constant { expected_value } => format!("must be {expected_value}"),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::Pattern { pattern } => format!("must match the regular expression {pattern}"),
        Kind::AdditionalItems { limit } => format!("must have at most {limit} items"),
        Kind::UnevaluatedItems { .. } => "has more items than the schema describes".into(),
        Kind::FalseSchema => "is not allowed; leave it out".into(),
        Kind::PropertyNames { error } => error.masked_with("a field's name").to_string(),
        _ => error.masked_with("the value").to_string(),
    };
    vec![(field(error, None), fault)]
}

/// Empty unless the error is about the type.
pub fn wanted_types(error: &ValidationError<'_>) -> String {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(one) } => one.to_string(),
        Kind::Type { kind: TypeKind::Multiple(set) } => {
            Vec::from_iter(set.iter().map(|one| one.to_string())).join(" or ")
        }
        _ => String::new(),
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a decimal number",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// Such as `filters[2].name`.
fn field(error: &ValidationError<'_>, member: Option<&str>) -> String {
    let mut path = String::new();
    for step in error.instance_path().segments().chain(member.map(|it| LocationSegment::Property(it.into())))
    {
        let _ = match step {
            LocationSegment::Index(index) => write!(path, "[{index}]"),
            LocationSegment::Property(name) => write!(path, ".{}", cut(&name).escape_debug()),
        };
    }
    if path.is_empty() { "arguments".into() } else { path.strip_prefix('.').unwrap_or(&path).into() }
}

//! The types that the protocol gives to the members of a definition. Official clients reject a whole list for one
//! entry that breaks them, and behind umcp that list holds every provider's.

use bytes::Bytes;

use super::Kind;
use crate::wire::{Object, Writer, json};

type Members = &'static [(&'static str, Shape)];

enum Shape {
    /// A string that must be there. All other members may be left out.
    Name,
    Text,
    Flag,
    Number,
    List(&'static Shape),
    Record(Members),
    /// A record that may also be spelled `true` or `false`.
    Schema(Members),
    /// An object whose values all have this shape.
    Map(&'static Shape),
}

use Shape::{Flag, List, Map, Name, Number, Record, Schema, Text};

const COMMON: Members = &[
    ("name", Name),
    ("title", Text),
    ("description", Text),
    ("icons", List(&Record(&[("src", Name), ("mimeType", Text), ("sizes", List(&Text))]))),
    ("_meta", Record(&[])),
];
const SCHEMA: Members = &[("properties", Map(&Schema(&[]))), ("required", List(&Text))];
const HINTS: Members = &[
    ("title", Text),
    ("readOnlyHint", Flag),
    ("destructiveHint", Flag),
    ("idempotentHint", Flag),
    ("openWorldHint", Flag),
];
const TOOL: Members = &[
    ("inputSchema", Record(SCHEMA)),
    ("outputSchema", Schema(SCHEMA)),
    ("annotations", Record(HINTS)),
    ("execution", Record(&[("taskSupport", Text)])),
];
const PROMPT: Members =
    &[("arguments", List(&Record(&[("name", Name), ("description", Text), ("required", Flag)])))];
const RESOURCE: Members = &[
    ("mimeType", Text),
    ("size", Number),
    ("annotations", Record(&[("audience", List(&Text)), ("priority", Number), ("lastModified", Text)])),
];

/// Respells what has a clear meaning in a form that clients refuse. The error names a member that has none.
pub fn conform(kind: Kind, definition: &mut Object) -> Result<(), String> {
    let own = match kind {
        Kind::Tools => TOOL,
        Kind::Prompts => PROMPT,
        Kind::Resources | Kind::Templates => RESOURCE,
    };
    [COMMON, own].into_iter().try_for_each(|members| conform_members(definition, members).map(drop))
}

/// True if a member changed.
fn conform_members(object: &mut Object, members: Members) -> Result<bool, String> {
    let size = object.size();
    let mut changed = false;
    for (key, shape) in members {
        match object.get(key) {
            None if matches!(shape, Name) => return Err(format!("`{key}` is missing")),
            // This takes out a `null`.
            None => _ = object.remove(key),
            Some(value) => {
                if let Some(mended) = shape.mended(key, value)? {
                    object.set(*key, mended);
                    changed = true;
                }
            }
        }
    }
    Ok(changed || object.size() != size)
}

impl Shape {
    /// `None` if `value` is fine as it is.
    fn mended(&self, key: &str, value: &Bytes) -> Result<Option<Bytes>, String> {
        match (self, &value[..]) {
            (Name | Text, [b'"', ..]) | (Flag, b"true" | b"false") | (Number, [b'-' | b'0'..=b'9', ..]) => {
                Ok(None)
            }
            (Schema(_), b"false") => Ok(Some(r#"{"not":{}}"#.into())),
            // PHP spells an empty object as an empty array.
            (Schema(_), b"true") | (Record(_) | Schema(_) | Map(_), b"[]") => Ok(Some("{}".into())),
            (Record([]) | Schema([]), [b'{', ..]) => Ok(None),
            (Record(members) | Schema(members), [b'{', ..]) => {
                let Some(mut object) = Object::parse(value) else { return Ok(None) };
                Ok(conform_members(&mut object, members)?.then(|| object.to_bytes()))
            }
            (List(shape), [b'[', ..]) => {
                let elements = json::elements(value).unwrap_or_default();
                let elements = shape.all_mended(key, elements.iter().map(|text| value.slice_ref(text)))?;
                Ok(elements.map(Writer::list))
            }
            (Map(shape), [b'{', ..]) => {
                let object = Object::parse(value).unwrap_or_default();
                let values = shape.all_mended(key, object.iter().map(|(_, value)| value.clone()))?;
                let keys = object.iter().map(|(key, _)| key.clone());
                Ok(values.map(|values| keys.zip(values).collect::<Object>().to_bytes()))
            }
            _ => Err(format!("`{key}` has a value of the wrong type")),
        }
    }

    fn all_mended(
        &self,
        key: &str,
        values: impl Iterator<Item = Bytes>,
    ) -> Result<Option<Vec<Bytes>>, String> {
        let (mut all, mut changed) = (Vec::new(), false);
        for value in values {
            let mended = self.mended(key, &value)?;
            changed |= mended.is_some();
            all.push(mended.unwrap_or(value));
        }
        Ok(changed.then_some(all))
    }
}

//! Bounds a validation, whatever its schema. The validator reads arguments only through [`Node`], which counts each
//! look and unwinds out of it once time, stack or the room for errors is spent.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use jsonschema::JsonType;
use jsonschema::json::{
    self, Array as _, Json, JsonText, JsonTextNode, Node as _, NodeIdentity, Object as _,
};
use serde_json::{Number, Value};

#[cfg(panic = "abort")]
compile_error!("a validation that is over its limits is stopped by unwinding");

/// How much is read between two looks at the clock, in nodes or in blocks of text.
const STRIDE: usize = 256;
const BLOCK: usize = 64;
const MAX_ERRORS: usize = 2048;
/// An error holds its path, which may be nearly as long as the arguments.
const MAX_ERROR_BYTES: usize = 128 * 1024 * 1024;

pub struct Allowance {
    pub time: Duration,
    pub stack: usize,
    /// The longest string that is handed to a pattern.
    subject: usize,
    /// Whether no larger allowance follows this one.
    pub is_last: bool,
}

impl Allowance {
    /// On the thread that relays calls.
    pub const IN_PLACE: Self =
        Self { time: Duration::from_millis(1), stack: 128 * 1024, subject: 512, is_last: false };
    /// On a thread of its own.
    pub const ASIDE: Self =
        Self { time: Duration::from_secs(2), stack: 16 * 1024 * 1024, subject: 64 * 1024, is_last: true };
}

/// The allowance ran out.
#[derive(Debug)]
pub struct Spent;

struct Meter {
    until: Cell<Option<Instant>>,
    /// The address below which the stack may not grow.
    floor: Cell<usize>,
    steps: Cell<usize>,
    errors_left: Cell<usize>,
    /// `None` for a schema with no pattern.
    subject: Cell<Option<usize>>,
}

thread_local! {
    static METER: Meter = const {
        Meter {
            until: Cell::new(None),
            floor: Cell::new(0),
            steps: Cell::new(0),
            errors_left: Cell::new(0),
            subject: Cell::new(None),
        }
    };
}

/// Runs `job`, which looks at `size` bytes of arguments.
pub fn run<T>(
    allowance: &Allowance,
    started: Instant,
    has_patterns: bool,
    size: usize,
    job: impl FnOnce() -> T,
) -> Result<T, Spent> {
    METER.with(|meter| {
        meter.until.set(Some(started + allowance.time));
        meter.floor.set(stack_position().saturating_sub(allowance.stack));
        meter.steps.set(0);
        meter.errors_left.set(MAX_ERRORS.min(MAX_ERROR_BYTES / size.max(1)));
        meter.subject.set(has_patterns.then_some(allowance.subject));
    });
    catch_unwind(AssertUnwindSafe(job)).map_err(|_| Spent)
}

fn stack_position() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

/// Unlike a panic, this runs no hook and logs nothing.
#[cold]
fn stop() -> ! {
    resume_unwind(Box::new(Spent))
}

#[inline]
fn charge(steps: usize) {
    METER.with(|meter| {
        let steps = meter.steps.get() + steps;
        let is_late = || meter.until.get().is_some_and(|until| Instant::now() > until);
        if stack_position() < meter.floor.get() || (steps >= STRIDE && is_late()) {
            stop();
        }
        meter.steps.set(steps % STRIDE);
    });
}

/// [`JsonText`], with every look at it counted.
pub struct Metered;

impl Json for Metered {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = <JsonText as Json>::StringBuffer;

    const KEYS_PER_LOOKUP: usize = JsonText::KEYS_PER_LOOKUP;
    const MEMBERS_PER_PROPERTY: usize = JsonText::MEMBERS_PER_PROPERTY;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(buffer: &mut Self::StringBuffer, name: &str, f: impl FnOnce(Node<'_>) -> T) -> T {
        JsonText::with_string_node(buffer, name, |node| f(Node(node)))
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a>(pub JsonTextNode<'a>);

type TextObject<'a> = <JsonTextNode<'a> as json::Node<'a, JsonText>>::Object;
type TextArray<'a> = <JsonTextNode<'a> as json::Node<'a, JsonText>>::Array;
type Member<'a> = (Cow<'a, str>, Node<'a>);

pub struct Object<'a>(TextObject<'a>);
pub struct Array<'a>(TextArray<'a>);
pub struct Members<'a>(<TextObject<'a> as json::Object<'a, JsonText>>::MembersIter);
pub struct Elements<'a>(<TextArray<'a> as json::Array<'a, JsonText>>::ElementsIter);

/// Counts text that a pattern may be about to search.
fn hand_over(text: Cow<'_, str>) -> Cow<'_, str> {
    match METER.with(|meter| meter.subject.get()) {
        Some(longest) if text.len() > longest => stop(),
        Some(_) => charge(STRIDE),
        None => charge(1 + text.len() / BLOCK),
    }
    text
}

impl<'a> Node<'a> {
    #[inline]
    fn look(&self) -> JsonTextNode<'a> {
        charge(1);
        self.0
    }

    /// The same for values that JSON Schema calls equal.
    fn fingerprint(&self, keys: &RandomState) -> u64 {
        let node = self.look();
        if let Some(object) = node.as_object() {
            let member = |(name, value)| keys.hash_one((name, Node(value).fingerprint(keys)));
            keys.hash_one(('{', object.members().map(member).fold(0, u64::wrapping_add)))
        } else if let Some(array) = self.as_array() {
            array
                .elements()
                .fold(keys.hash_one('['), |all, next| keys.hash_one((all, next.fingerprint(keys))))
        } else if let Some(number) = node.as_number() {
            let float = number.as_f64().unwrap_or_default();
            let whole =
                number.as_i128().or((float.fract() == 0.0 && float.abs() < 1e38).then_some(float as i128));
            keys.hash_one(('0', whole.ok_or(float.to_bits())))
        } else {
            keys.hash_one(('"', node.as_string().inspect(|it| charge(it.len() / BLOCK)), node.as_boolean()))
        }
    }
}

impl<'a> json::Node<'a, Metered> for Node<'a> {
    type Object = Object<'a>;
    type Array = Array<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<Object<'a>> {
        self.look().as_object().map(Object)
    }

    fn as_array(&self) -> Option<Array<'a>> {
        self.look().as_array().map(Array)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look().as_string().map(hand_over)
    }

    fn as_number(&self) -> Option<Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_boolean()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn is_number(&self) -> bool {
        self.look().is_number()
    }

    fn json_type(&self) -> JsonType {
        self.look().json_type()
    }

    fn string_length(&self) -> Option<u64> {
        self.look().string_length().inspect(|length| charge(*length as usize / BLOCK))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        charge(8);
        self.0.equals_value(expected)
    }

    /// Only errors ask for it, and need no more than its type, a number's size and whether a string is ASCII.
    fn to_value(&self) -> Cow<'a, Value> {
        METER.with(|meter| {
            meter.errors_left.set(meter.errors_left.get().checked_sub(1).unwrap_or_else(|| stop()))
        });
        charge(STRIDE);
        Cow::Owned(match self.0.json_type() {
            JsonType::Object => Value::Object(serde_json::Map::new()),
            JsonType::Array => Value::Array(Vec::new()),
            JsonType::String if self.0.as_string().is_some_and(|text| text.is_ascii()) => "".into(),
            JsonType::String => char::REPLACEMENT_CHARACTER.to_string().into(),
            _ => return self.0.to_value(),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.look().identity()
    }
}

impl<'a> json::Object<'a, Metered> for Object<'a> {
    type Node = Node<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Node<'a>> {
        charge(1 + self.0.len());
        self.0.get(key).map(Node)
    }

    fn members(&self) -> Members<'a> {
        Members(self.0.members())
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = Member<'a>;

    fn next(&mut self) -> Option<Member<'a>> {
        self.0.next().map(|(name, value)| (hand_over(name), Node(value)))
    }
}

impl<'a> json::Array<'a, Metered> for Array<'a> {
    type Node = Node<'a>;
    type ElementsIter = Elements<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Elements<'a> {
        Elements(self.0.elements())
    }

    /// Linear whatever the elements, as the hash is keyed anew for each array.
    fn is_unique(&self) -> bool {
        let (keys, mut seen) = (RandomState::new(), HashSet::new());
        self.elements().all(|element| seen.insert(element.fingerprint(&keys)))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        charge(1);
        self.0.next().map(Node)
    }
}

//! What reaches an agent before a reply, or apart from any request.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use crate::telemetry::CallContext;
use crate::telemetry::events::{CallRound, NotificationsDropped};
use crate::wire::{Abilities, Object, RpcError, code, json};

/// How many frames may wait for one stream of one agent.
const BACKLOG: usize = 1024;
/// How long a source that serves several agents waits, once, for one of them to catch up.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub enum Frame {
    /// The `params` of a progress notification. The agent's side sets the token.
    Progress(Object),
    Log(Object),
    Notice {
        method: String,
        params: Object,
    },
    Question(Question),
    /// The question with this id needs no answer any more.
    Withdrawn(u64),
}

#[derive(Debug)]
pub struct Question {
    pub id: u64,
    pub method: String,
    pub params: Object,
    pub call: Option<CallContext>,
    pub reply: oneshot::Sender<Result<Object, RpcError>>,
}

#[derive(Debug, Clone)]
pub struct Sink {
    frames: mpsc::Sender<Frame>,
    state: Arc<State>,
}

#[derive(Debug, Default)]
struct State {
    abilities: Abilities,
    call: OnceLock<CallContext>,
    last_progress: Mutex<Option<Instant>>,
    open_questions: AtomicUsize,
    asked: AtomicBool,
    fell_behind: AtomicBool,
}

impl Sink {
    pub fn new(abilities: Abilities) -> (Self, mpsc::Receiver<Frame>) {
        let (frames, receiver) = mpsc::channel(BACKLOG);
        (Self { frames, state: Arc::new(State { abilities, ..State::default() }) }, receiver)
    }

    /// Waits for room, so that a slow agent slows a source that is its alone. An agent that has gone is no error.
    pub async fn send(&self, frame: Frame) {
        self.note(&frame);
        let _ = self.frames.send(frame).await;
    }

    /// For a source that serves others too: an agent that stays behind loses notifications instead of slowing it.
    pub async fn offer(&self, frame: Frame) {
        self.note(&frame);
        if self.frames.capacity() == 0
            && !self.state.fell_behind.load(Ordering::Relaxed)
            && timeout(PATIENCE, self.frames.reserve_many(BACKLOG / 2)).await.is_err()
        {
            self.state.fell_behind.store(true, Ordering::Relaxed);
            NotificationsDropped { backlog: BACKLOG }.emit();
        }
        let _ = self.frames.try_send(frame);
    }

    fn note(&self, frame: &Frame) {
        if matches!(frame, Frame::Progress(_)) {
            self.progressed();
        }
    }

    pub fn abilities(&self) -> Abilities {
        self.state.abilities
    }

    /// Restarts the call's timeout.
    pub fn progressed(&self) {
        *self.state.last_progress.lock() = Some(Instant::now());
    }

    /// When the call last showed life. While the agent owes an answer, that is now.
    pub fn last_progress(&self) -> Option<Instant> {
        let waiting = self.state.open_questions.load(Ordering::Relaxed) > 0;
        if waiting { Some(Instant::now()) } else { *self.state.last_progress.lock() }
    }

    /// Whether a question was ever put, so that the reply may depend on this agent.
    pub fn was_asked(&self) -> bool {
        self.state.asked.load(Ordering::Relaxed)
    }

    /// Names the call that its questions are part of.
    pub fn belongs_to(&self, call: CallContext) {
        let _ = self.state.call.set(call);
    }

    pub fn call(&self) -> Option<&CallContext> {
        self.state.call.get()
    }

    /// Puts a question to the agent and waits for its answer. Dropping the future withdraws it.
    pub async fn ask(&self, method: &str, params: Object, patience: Duration) -> Result<Object, RpcError> {
        // Ids start anywhere, so that an answer meant for an earlier process matches no question of this one.
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(1..1 << 30)));
        self.state.asked.store(true, Ordering::Relaxed);
        if let Some(missing) = self.state.abilities.lacks(method, &params) {
            let why =
                format!("the agent cannot answer {method}: it did not declare the capability {missing}");
            return Err(
                RpcError::new(code::METHOD_NOT_FOUND, why).with_data("requiredCapabilities", &missing)
            );
        }
        let (id, (reply, answer)) = (NEXT.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.state.open_questions.fetch_add(1, Ordering::Relaxed);
        let mut open = Open { sink: self, id, answered: false };
        let exchange = async {
            let call = self.state.call.get().copied();
            self.send(Frame::Question(Question { id, method: method.into(), params, call, reply })).await;
            answer.await
        };
        let why = match timeout(patience, exchange).await {
            Ok(Ok(answer)) => {
                open.answered = true;
                return answer;
            }
            Ok(Err(_)) => "the agent's stream closed before it answered".into(),
            Err(_) => format!(
                "the agent did not answer within {} (server.questionTimeout)",
                humantime::format_duration(patience)
            ),
        };
        Err(RpcError::new(code::INTERNAL_ERROR, why))
    }
}

struct Open<'a> {
    sink: &'a Sink,
    id: u64,
    answered: bool,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.sink.progressed();
        self.sink.state.open_questions.fetch_sub(1, Ordering::Relaxed);
        if !self.answered {
            let _ = self.sink.frames.try_send(Frame::Withdrawn(self.id));
        }
    }
}

/// Logs one round of questions, given as `inputRequests` and `inputResponses`, without their content.
pub fn report_round(round: usize, inputs: &Object, answers: &Object, call: Option<&CallContext>) {
    if !CallRound::enabled() {
        return;
    }
    let describe = |all: &Object, what: &dyn Fn(&bytes::Bytes) -> String| -> Vec<(String, String)> {
        all.iter().map(|(key, value)| (String::from_utf8_lossy(key).into(), what(value))).collect()
    };
    let inputs = describe(inputs, &|input| json::text(input, "method").unwrap_or_default().into());
    let answers = describe(answers, &|answer| {
        let answer = Object::parse(answer).unwrap_or_default();
        let keys: Vec<_> = answer.iter().map(|(key, _)| String::from_utf8_lossy(key)).collect();
        format!("{{{}}}", keys.join(", "))
    });
    CallRound { round, inputs: &borrowed(&inputs), answers: &borrowed(&answers) }.emit_with(call);
}

fn borrowed(pairs: &[(String, String)]) -> Vec<(&str, &str)> {
    pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

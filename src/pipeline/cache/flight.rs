//! One upstream call that identical calls wait for. It goes on while any of them does.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::is_for_anyone;
use super::store::{Key, Shelf};
use crate::call::{Call, CallError, Frame, Reply, Request, Sink};
use crate::pipeline::Stack;
use crate::wire::Object;

#[derive(Default)]
enum Outcome {
    #[default]
    Pending,
    Shared(Object),
    Private,
}

#[derive(Default)]
pub struct Flight {
    outcome: watch::Sender<Outcome>,
    /// The later calls that asked for progress.
    listeners: Mutex<Vec<Weak<Request>>>,
}

/// Held by a call that waits for another's flight.
pub struct Seat(watch::Receiver<Outcome>);

impl Flight {
    pub fn board(&self, request: &Arc<Request>) -> Seat {
        if request.wants_progress {
            let mut listeners = self.listeners.lock();
            if listeners.len() == listeners.capacity() {
                listeners.retain(|listener| listener.strong_count() > 0);
            }
            listeners.push(Arc::downgrade(request));
        }
        Seat(self.outcome.subscribe())
    }

    async fn report(&self, progress: &Object) {
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        for listener in listeners {
            listener.sink.offer(Frame::Progress(progress.clone())).await;
        }
    }
}

impl Seat {
    /// `None` as soon as it is known that there will be nothing to share.
    pub async fn result(mut self) -> Option<Object> {
        match &*self.0.wait_for(|outcome| !matches!(outcome, Outcome::Pending)).await.ok()? {
            Outcome::Shared(result) => Some(result.clone()),
            Outcome::Pending | Outcome::Private => None,
        }
    }
}

/// Keeps a flight open for others to board. Dropping it sends those without a result to make their own calls.
pub struct Pilot {
    pub shelf: Arc<Shelf>,
    pub key: Key,
    pub ttl: Duration,
    pub flight: Arc<Flight>,
}

impl Drop for Pilot {
    fn drop(&mut self) {
        self.shelf.store.state.lock().flights.remove(&self.key);
        self.flight.listeners.lock().clear();
        if matches!(*self.flight.outcome.borrow(), Outcome::Pending) {
            self.flight.outcome.send_replace(Outcome::Private);
        }
    }
}

impl Pilot {
    /// Makes the call in a task of its own, so that it can outlive the first caller.
    pub async fn fly(self, call: Call, next: Stack) -> Reply {
        let (mut first_caller, reply) = oneshot::channel();
        tokio::spawn(async move {
            let flight = self.flight.clone();
            let deserted = async {
                first_caller.closed().await;
                flight.outcome.closed().await;
            };
            let reply = tokio::select! {
                biased;
                () = deserted => return,
                reply = self.run(call, &next) => reply,
            };
            let _ = first_caller.send(reply);
        });
        reply.await.unwrap_or(Err(CallError::Cancelled))
    }

    async fn run(self, call: Call, next: &Stack) -> Reply {
        let (sink, mut frames) = Sink::new(call.sink.abilities());
        sink.stands_in_for(&call.sink);
        let request = Request { sink: sink.clone(), wants_progress: true, ..Request::clone(&call) };
        let mut running = next.call(Call { request: Arc::new(request), key: None });
        let mut pilot = Some(self);
        let reply = loop {
            tokio::select! {
                biased;
                reply = &mut running => break reply,
                Some(frame) = frames.recv() => pass_on(frame, &call, &mut pilot).await,
            }
        };
        while let Ok(frame) = frames.try_recv() {
            pass_on(frame, &call, &mut pilot).await;
        }
        if let (Some(pilot), Ok(answer)) = (pilot, &reply)
            && is_for_anyone(answer, &sink)
        {
            pilot.shelf.put(pilot.key, &answer.result, pilot.ttl, None);
            pilot.flight.outcome.send_replace(Outcome::Shared(answer.result.clone()));
        }
        reply
    }
}

/// Progress is for all who asked for it. Logs and questions are for the first caller alone.
async fn pass_on(frame: Frame, first: &Request, pilot: &mut Option<Pilot>) {
    match (&frame, &*pilot) {
        (Frame::Progress(progress), Some(pilot)) => pilot.flight.report(progress).await,
        (Frame::Question(_), _) => *pilot = None,
        _ => {}
    }
    match frame {
        Frame::Progress(_) if !first.wants_progress => {}
        Frame::Question(_) | Frame::Withdrawn(_) => first.sink.send(frame).await,
        _ => first.sink.offer(frame).await,
    }
}

//! Kubernetes Events. They are sent by a task of their own, so that no failover waits for one.

use crate::Operator;
use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::mpsc::{self, Receiver, Sender};

/// More than this many waiting are dropped.
const BACKLOG: usize = 1024;
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub type Outbox = Receiver<(ObjectReference, Event)>;

pub struct Events(Sender<(ObjectReference, Event)>);

impl Events {
    pub fn new() -> (Self, Outbox) {
        let (sender, outbox) = mpsc::channel(BACKLOG);
        (Self(sender), outbox)
    }

    /// Logs it too.
    pub fn emit(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) {
        tracing::info!(kind = about.kind, name = about.name, reason, "{note}");
        let note = note.get(..note.floor_char_boundary(MAX_NOTE_BYTES)).map(Into::into);
        let event = Event { type_, reason: reason.into(), note, action: reason.into(), secondary: None };
        self.0.try_send((about, event)).ok();
    }
}

pub async fn publish(operator: &Operator, mut outbox: Outbox) {
    let reporter =
        Reporter { controller: "sbd-operator".into(), instance: operator.options.pod_name.clone() };
    while let Some((about, event)) = outbox.recv().await {
        // A recorder that is kept would fold a later message into an earlier one of the same reason.
        let recorder = Recorder::new(operator.api.client(), reporter.clone());
        if let Err(error) = operator.api.call(recorder.publish(&event, &about)).await {
            operator.note_failure("event", &event.reason, &error);
        }
    }
}

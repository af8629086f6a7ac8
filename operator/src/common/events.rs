//! Publishes Kubernetes Events. A separate task sends them, so that no failover waits for one.

pub use kube_runtime::events::EventType;

use super::api_client::{ApiClient, Task};
use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::{Event, Recorder, Reporter};
use sbd_api::node::NodeView;
use tokio::sync::mpsc;

/// When this many Events wait to be sent, new ones are dropped.
const BACKLOG: usize = 1024;
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// The queue of Events to send, each with the object that it is about.
pub struct Events(mpsc::Sender<(ObjectReference, Event)>);

impl Events {
    /// Returns the queue, and the future that sends its Events. The caller must run that future.
    pub fn start(api: &ApiClient, pod_name: Option<String>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<(_, Event)>(BACKLOG);
        let reporter = Reporter { controller: "sbd-operator".into(), instance: pod_name };
        let publisher = async move {
            while let Some((about, event)) = receiver.recv().await {
                // A reused recorder would merge a new message into an earlier Event with the same reason.
                let recorder = Recorder::new(api.client(), reporter.clone());
                api.reconcile(Task::Event, &event.reason, api.call(recorder.publish(&event, &about))).await;
            }
        };
        (Self(sender), publisher)
    }

    /// Logs an Event, and queues it to be sent.
    pub fn emit(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) {
        tracing::info!(kind = about.kind, name = about.name, reason, "{note}");
        let note = note.get(..note.floor_char_boundary(MAX_NOTE_BYTES)).map(Into::into);
        let event = Event { type_, reason: reason.into(), note, action: reason.into(), secondary: None };
        self.0.try_send((about, event)).ok();
    }
}

/// Refers to a Node in an Event, by its real UID. The kubelet's Events put the Node's name in the UID
/// field, and `kubectl describe` finds both kinds.
pub fn node_reference(node: &NodeView) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Node".into()),
        name: Some(node.name.clone()),
        uid: Some(node.uid.to_string()),
        ..ObjectReference::default()
    }
}

//! Watches that end in a plain sequence of changes, whatever happens to the connection.

use crate::Lenient;
use futures::StreamExt;
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

/// Bounds the memory that a list takes.
const PAGE_SIZE: u32 = 100;

/// kube gives a watch a deadline, but waits for ever for a page of a list from a server that died.
const PAGE_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Empty for an object without one.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

pub enum Change<K> {
    /// The object as it is now, or `None` if it is gone.
    Set(Key, Option<K>),
    /// It exists, and that has been logged.
    Undecodable(Key),
    /// Everything that existed when the list was made has been reported.
    Listed,
}

#[derive(Clone)]
pub struct Watch {
    config: watcher::Config,
    longest_pause: Duration,
}

impl Watch {
    /// For the few watches that a failover waits on. A watch whose server has died says nothing,
    /// and is replaced only when its time is up.
    pub fn urgent() -> Self {
        Self::renewed_every(10, Duration::from_secs(1))
    }

    /// For watches that every node has, or that nothing urgent waits on.
    pub fn relaxed() -> Self {
        Self::renewed_every(60, Duration::from_secs(8))
    }

    fn renewed_every(seconds: u32, longest_pause: Duration) -> Self {
        Self { config: watcher::Config::default().timeout(seconds).page_size(PAGE_SIZE), longest_pause }
    }

    pub fn named(self, name: &str) -> Self {
        Self { config: self.config.fields(&format!("metadata.name={name}")), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    /// Never ends.
    pub async fn follow<K>(self, api: Api<Lenient<K>>, mut report: impl FnMut(Change<K>))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let start = || watcher::watcher(api.clone(), self.config.clone()).boxed();
        let (mut events, mut deadline) = (start(), Duration::MAX);
        let (mut known, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
        let mut pause = Duration::ZERO;
        loop {
            let Ok(Some(event)) = tokio::time::timeout(deadline, events.next()).await else {
                tracing::warn!(kind = %K::kind(&()), "a list was not answered, and is made again");
                events = start();
                continue;
            };
            let is_listed = match event {
                Ok(Event::Init) => {
                    unlisted.clone_from(&known);
                    deadline = PAGE_DEADLINE;
                    continue;
                }
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let key = Key::of(&object);
                    unlisted.remove(&key);
                    known.insert(key.clone());
                    report(decoded(key, object));
                    pause = Duration::ZERO;
                    false
                }
                Ok(Event::Delete(object)) => {
                    known.remove(&Key::of(&object));
                    report(Change::Set(Key::of(&object), None));
                    false
                }
                Ok(Event::InitDone) => true,
                Err(error) => {
                    if pause.is_zero() {
                        tracing::warn!(kind = %K::kind(&()), %error, "a watch failed, and is tried again");
                    }
                    pause = (pause * 2).clamp(Duration::from_millis(250), self.longest_pause);
                    tokio::time::sleep(pause).await;
                    // Without its CRD, a kind has no objects.
                    matches!(error, Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
                }
            };
            if is_listed {
                deadline = Duration::MAX;
                for key in std::mem::take(&mut unlisted) {
                    known.remove(&key);
                    report(Change::Set(key, None));
                }
                report(Change::Listed);
            }
        }
    }
}

fn decoded<K: Resource<DynamicType = ()>>(key: Key, object: Lenient<K>) -> Change<K> {
    match object.object {
        Ok(object) => Change::Set(key, Some(object)),
        Err(error) => {
            tracing::error!(kind = %K::kind(&()), key.namespace, key.name, error, "cannot decode it");
            Change::Undecodable(key)
        }
    }
}

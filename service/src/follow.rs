//! Watches that end in a plain sequence of changes, whatever happens to the connection.

use futures::StreamExt;
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

/// Bounds the memory that a list takes.
const PAGE_SIZE: u32 = 100;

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
    pub async fn follow<K>(self, api: Api<K>, mut report: impl FnMut(Change<K>))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut events = watcher::watcher(api, self.config).boxed();
        let (mut known, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
        let mut pause = Duration::ZERO;
        while let Some(event) = events.next().await {
            let is_listed = match event {
                Ok(Event::Init) => {
                    unlisted.clone_from(&known);
                    continue;
                }
                Ok(Event::Apply(mut object) | Event::InitApply(mut object)) => {
                    let key = Key::of(&object);
                    unlisted.remove(&key);
                    known.insert(key.clone());
                    object.meta_mut().managed_fields = None;
                    report(Change::Set(key, Some(object)));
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
                for key in std::mem::take(&mut unlisted) {
                    known.remove(&key);
                    report(Change::Set(key, None));
                }
                report(Change::Listed);
            }
        }
    }
}

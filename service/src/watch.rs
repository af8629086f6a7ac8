//! Turns a Kubernetes watch into a plain sequence of changes. It retries with back-off after a failure, and
//! reports the deletions that it missed meanwhile.

use crate::batched_stream::ReadPause;
use crate::untyped::Untyped;
use crate::{Connection, Lenient};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::HashSet;
use std::time::Duration;

/// The number of objects in each page of a list. It limits the memory that a list takes.
const PAGE_SIZE: u32 = 100;

/// How long to wait for one page of a list. kube has a timeout for watches, but would wait forever for a
/// page from a server that has died.
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);

/// A batched watch makes no pause with fewer objects than the start of this range, and its longest from the end on.
const BATCHED_OBJECTS: std::ops::Range<usize> = 100..1000;

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// The namespace, which is empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

/// One change that [`Watch::follow`] reports.
pub enum Change<K> {
    /// The object was created or updated, or was deleted if this holds `None`.
    Set(ObjectKey, Option<K>),
    /// The object exists but cannot be decoded. The error has been logged.
    Undecodable(ObjectKey),
    /// A list is complete: every object that existed when it was made has been reported.
    Listed,
}

/// Which objects to watch, and how quickly to recover from a failure.
#[derive(Clone)]
pub struct Watch {
    config: watcher::Config,
    backoff: ExponentialBuilder,
    longest_pause: Duration,
    read_pause: ReadPause,
}

impl Watch {
    /// Returns the settings for the few watches that a failover waits on. They reconnect every 10 s, because
    /// a watch whose server has died reports no error, and is replaced only when it times out. After a
    /// failure they retry within 1 s.
    pub fn urgent() -> Self {
        Self::new(10, jittered_backoff(Duration::from_millis(250), Duration::from_secs(1)))
    }

    /// Returns the settings for watches that run on every node, or that nothing urgent waits on. To spare
    /// the API server, they reconnect only every 60 s, and after a failure wait up to 8 s.
    pub fn relaxed() -> Self {
        Self::new(60, jittered_backoff(Duration::from_secs(1), Duration::from_secs(8)))
    }

    fn new(renew_seconds: u32, backoff: ExponentialBuilder) -> Self {
        let config = watcher::Config::default().timeout(renew_seconds).page_size(PAGE_SIZE);
        Self { config, backoff, longest_pause: Duration::ZERO, read_pause: ReadPause::default() }
    }

    /// In a large cluster, takes the events in batches, which delays each by up to `longest_pause` and saves CPU.
    /// `connection` is the one that the watch will use, and must [have its own pool](Connection::with_own_pool).
    pub fn batched(self, connection: &Connection, longest_pause: Duration) -> Self {
        Self { longest_pause, read_pause: connection.read_pause.clone(), ..self }
    }

    fn pause_between_batches(&self, objects: usize) -> Duration {
        let share = objects.saturating_sub(BATCHED_OBJECTS.start) as f64 / BATCHED_OBJECTS.len() as f64;
        self.longest_pause.mul_f64(share.min(1.0))
    }

    /// Limits the watch to the object with this name.
    pub fn named(self, name: &str) -> Self {
        Self { config: self.config.fields(&format!("metadata.name={name}")), ..self }
    }

    /// Limits the watch to the objects that match a field selector.
    pub fn with_fields(self, selector: &str) -> Self {
        Self { config: self.config.fields(selector), ..self }
    }

    /// Limits the watch to the objects that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    /// Calls `on_change` for each change, until the future is dropped.
    pub async fn follow<K>(self, api: Api<Lenient<K>>, mut on_change: impl FnMut(Change<K>))
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let mut decode_and_report = |change| {
            on_change(match change {
                Change::Set(key, Some(json)) => decode(key, json),
                Change::Set(key, None) => Change::Set(key, None),
                Change::Undecodable(key) => Change::Undecodable(key),
                Change::Listed => Change::Listed,
            })
        };
        self.follow_untyped(Untyped::api(api), &K::kind(&()), &mut decode_and_report).await
    }

    async fn follow_untyped(self, api: Api<Untyped>, kind: &str, on_change: &mut dyn FnMut(Change<Value>)) {
        let start = || watcher::watcher(api.clone(), self.config.clone()).boxed();
        // The wait for an event is limited only during a list. After that, a long silence is normal.
        let (mut events, mut event_timeout) = (start(), Duration::MAX);
        // During a list, `unlisted` holds the known objects that the list has not shown yet.
        let (mut known, mut unlisted) = (HashSet::new(), HashSet::new());
        // This is `Some` from a failure until the next object arrives.
        let mut retry_delays = None;
        loop {
            let is_listing = event_timeout == PAGE_TIMEOUT;
            let pause = if is_listing { Duration::ZERO } else { self.pause_between_batches(known.len()) };
            self.read_pause.set(pause);
            let Ok(Some(event)) = tokio::time::timeout(event_timeout, events.next()).await else {
                tracing::warn!(kind, "the API server did not answer a list; retrying");
                events = start();
                continue;
            };
            let is_listed = match event {
                Ok(Event::Init) => {
                    unlisted.clone_from(&known);
                    event_timeout = PAGE_TIMEOUT;
                    continue;
                }
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let key = ObjectKey::of(&object);
                    unlisted.remove(&key);
                    known.insert(key.clone());
                    on_change(Change::Set(key, Some(object.json)));
                    retry_delays = None;
                    false
                }
                Ok(Event::Delete(object)) => {
                    known.remove(&ObjectKey::of(&object));
                    on_change(Change::Set(ObjectKey::of(&object), None));
                    false
                }
                Ok(Event::InitDone) => true,
                Err(error) => {
                    let delays = retry_delays.get_or_insert_with(|| {
                        tracing::warn!(kind, %error, "a watch failed; retrying");
                        self.backoff.build()
                    });
                    tokio::time::sleep(delays.next().unwrap_or_default()).await;
                    // A 404 means that the CRD is not installed, which counts as an empty list.
                    matches!(error, Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
                }
            };
            if is_listed {
                event_timeout = Duration::MAX;
                // What the list did not show was deleted while the watch was down.
                for key in std::mem::take(&mut unlisted) {
                    known.remove(&key);
                    on_change(Change::Set(key, None));
                }
                on_change(Change::Listed);
            }
        }
    }
}

/// Returns delays that double from `first` up to `max`. Each is shortened at random by up to half, so that
/// agents which lose the API server together do not all return together.
pub(crate) fn jittered_backoff(first: Duration, max: Duration) -> ExponentialBuilder {
    // backon adds up to 100% of jitter after it has applied the maximum, so both limits are halved.
    let backoff = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(max / 2);
    backoff.with_jitter().without_max_times()
}

/// Turns an object that was created or updated into a change, and logs the error if it cannot be decoded.
fn decode<K: Resource<DynamicType = ()> + DeserializeOwned>(key: ObjectKey, json: Value) -> Change<K> {
    match serde_json::from_value(json) {
        Ok(object) => Change::Set(key, Some(object)),
        Err(error) => {
            tracing::error!(kind = %K::kind(&()), key.namespace, key.name, %error, "cannot decode an object");
            Change::Undecodable(key)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::Node;
    use std::collections::BTreeSet;
    use std::time::Instant;
    use tokio::net::TcpListener;

    /// Checks the delays after 100 failures in a row. The last of `limits` holds for all later delays.
    fn assert_delays_are_in_the_upper_half_of(watch: &Watch, limits: &[u128]) {
        let delays: Vec<_> = watch.backoff.build().take(100).map(|delay| delay.as_millis()).collect();
        assert_eq!(delays.len(), 100, "the watch must never stop backing off");
        for (index, delay) in delays.iter().enumerate() {
            let limit = limits[index.min(limits.len() - 1)];
            assert!((limit / 2..=limit).contains(delay), "{delays:?}");
        }
    }

    #[test]
    fn an_urgent_watch_retries_within_250ms_at_first_and_always_within_a_second() {
        for _ in 0..1000 {
            assert_delays_are_in_the_upper_half_of(&Watch::urgent(), &[250, 500, 1000]);
        }
    }

    #[test]
    fn a_relaxed_watch_backs_off_to_eight_seconds() {
        for _ in 0..1000 {
            assert_delays_are_in_the_upper_half_of(&Watch::relaxed(), &[1000, 2000, 4000, 8000]);
        }
    }

    #[test]
    fn a_thousand_watches_that_fail_together_retry_at_different_times() {
        for (watch, failures) in [(Watch::urgent(), 0), (Watch::relaxed(), 0), (Watch::relaxed(), 10)] {
            let delay = |_| watch.backoff.build().nth(failures).unwrap().as_millis();
            let distinct_millis: BTreeSet<_> = (0..1000).map(delay).collect();
            assert!(distinct_millis.len() > 100, "{distinct_millis:?}");
        }
    }

    #[test]
    fn only_a_batched_watch_of_many_objects_pauses() {
        let batched = Watch { longest_pause: Duration::from_millis(100), ..Watch::urgent() };
        let pauses = [3, 100, 550, 5000].map(|objects| batched.pause_between_batches(objects).as_millis());
        assert_eq!(pauses, [0, 0, 50, 100]);
        assert_eq!(Watch::urgent().pause_between_batches(5000), Duration::ZERO);
    }

    #[tokio::test]
    async fn a_watch_waits_longer_each_time_that_the_server_hangs_up() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut config = kube::Config::new(url.parse().unwrap());
        config.default_retry = false;
        let api = Api::<Lenient<Node>>::all(kube::Client::try_from(config).unwrap());
        let hang_up = async {
            listener.accept().await.unwrap();
            for least in [125, 250, 500] {
                let failed_at = Instant::now();
                listener.accept().await.unwrap();
                assert!(failed_at.elapsed() >= Duration::from_millis(least), "{:?}", failed_at.elapsed());
            }
        };
        tokio::select! {
            () = Watch::urgent().follow(api, |_| panic!("nothing was listed")) => panic!("the watch ended"),
            result = tokio::time::timeout(Duration::from_secs(30), hang_up) => result.unwrap(),
        }
    }
}

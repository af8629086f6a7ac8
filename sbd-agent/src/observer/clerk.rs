//! R2: records proofs and pills in remediations, and opens one for a dead node that has none.

use super::{CONCURRENCY, Observer, RETRY};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use sbd_api::conditions::{self, ConditionUpdate, FENCING_SUCCEEDED};
use sbd_api::remediation::{Evidence, EvidenceKind};
use sbd_api::{StorageBasedRemediation as Remediation, format_duration, names};
use sbd_protocol::observer::Proof;
use sbd_protocol::{BootId, State, Time};
use sbd_service::{ApiError, Key, clock};
use serde_json::{Map, Value, json};
use std::time::Duration;

/// How often we ask again about a dead node that must not be remediated yet.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// The reasons for which a remediation will never release its node, whatever the evidence.
const VOID: [&str; 5] = ["UnknownNode", "NoBootId", "WrongBoot", "NodeGone", "TooManyRemediations"];

/// A remediation whose target boot is known.
pub struct Case {
    node: String,
    boot: BootId,
    lacks_evidence: bool,
    lacks_pill: bool,
}

impl Case {
    pub fn of(remediation: &Remediation) -> Option<Self> {
        let status = remediation.status.as_ref();
        if !remediation.is_fence()
            || remediation.metadata.deletion_timestamp.is_some()
            || status.and_then(|it| it.reason.as_deref()).is_some_and(|it| VOID.contains(&it))
        {
            return None;
        }
        Some(Self {
            node: remediation.node_name().into(),
            boot: remediation.boot()?,
            lacks_evidence: status.is_none_or(|it| it.evidence.is_none()),
            lacks_pill: status.is_some_and(|it| it.ordered_at.is_some() && it.pill_written_at.is_none()),
        })
    }
}

enum Task {
    Record(Key),
    Open(String, BootId),
}

pub async fn run(observer: &Observer<'_>) {
    loop {
        clock::sleep_until_or_woken(&observer.clerk_bell, clock::now() + RETRY).await;
        let results = futures::stream::iter(tasks(observer)).map(|task| async move {
            match task {
                Task::Record(key) => record(observer, &key).await,
                Task::Open(node, boot) => open(observer, &node, boot).await,
            }
        });
        let results: Vec<_> = results.buffer_unordered(CONCURRENCY).collect().await;
        if let Some(error) = results.into_iter().filter_map(Result::err).find(|error| !error.is_conflict()) {
            tracing::warn!(%error, "cannot write a remediation, and will try again");
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn tasks(observer: &Observer<'_>) -> Vec<Task> {
    let cases = observer.cases.borrow();
    let Some(cases) = &*cases else { return Vec::new() };
    let records = cases.iter().filter(|(_, case)| news(observer, case) != (None, None));
    let mut tasks: Vec<_> = records.map(|(key, _)| Task::Record(key.clone())).collect();
    let (is_automatic, now) = (observer.effective().is_some_and(|it| it.is_automatic), clock::now());
    for (name, peer) in observer.peers.borrow().iter() {
        if let Some((proof, _)) = peer.proof()
            && is_automatic
            && !peer.is_in_maintenance
            && now >= peer.ask_at
            && !cases.values().any(|case| case.boot == proof.boot() && case.node == *name)
        {
            tasks.push(Task::Open(name.clone(), proof.boot()));
        }
    }
    tasks
}

/// The proof and the pill's time, where we have them and the remediation does not.
fn news(observer: &Observer<'_>, case: &Case) -> (Option<(Proof, Timestamp)>, Option<Timestamp>) {
    let news = observer.with_peer(&case.node, |peer| {
        let proof = peer.proof().filter(|(proof, _)| case.lacks_evidence && proof.boot() == case.boot);
        let pill = peer.pill.filter(|(boot, _)| case.lacks_pill && *boot == case.boot);
        (proof.map(|(proof, time)| (proof.clone(), time)), pill.map(|(_, time)| time))
    });
    news.unwrap_or_default()
}

async fn open(observer: &Observer<'_>, name: &str, boot: BootId) -> Result<(), ApiError> {
    let (api, namespace) = (&observer.agent.api, &observer.agent.options.namespace);
    let node = api.get(api.all::<Node>(), name).await?;
    let boot_text = boot.to_string();
    let is_current = |node: &Node| {
        node.status.as_ref().and_then(|it| it.node_info.as_ref()).is_some_and(|it| it.boot_id == boot_text)
    };
    let node = node
        .filter(|node| is_current(node) && node.annotations().get(names::FENCED_BOOT) != Some(&boot_text));
    let is_excluded = |node: &Node| node.labels().get(names::EXCLUDE).is_some_and(|value| value == "true");
    let ask_at = match node {
        None => Time::NEVER,
        Some(node) if is_excluded(&node) => clock::now() + ASK_AGAIN,
        Some(_) => {
            let remediation = Remediation::automatic(name, boot, true);
            match api.call(api.namespaced(namespace).create(&PostParams::default(), &remediation)).await {
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {
                    record(observer, &Key { namespace: namespace.clone(), name: remediation.name_any() })
                        .await?
                }
            }
            clock::now() + ASK_AGAIN
        }
    };
    observer.with_peer(name, |peer| peer.ask_at = ask_at);
    Ok(())
}

/// By compare-and-swap, so the first observer wins.
async fn record(observer: &Observer<'_>, key: &Key) -> Result<(), ApiError> {
    let api = &observer.agent.api;
    let Some(remediation) = api.get(api.namespaced::<Remediation>(&key.namespace), &key.name).await? else {
        return Ok(());
    };
    let (proof, pill) = Case::of(&remediation).map(|case| news(observer, &case)).unwrap_or_default();
    let mut status = Map::new();
    if let Some(time) = pill {
        status.insert("pillWrittenAt".into(), json!(MicroTime(time)));
    }
    if let Some((proof, time)) = proof {
        let evidence = evidence(&proof, time, &observer.agent.options.node_name);
        let mut conditions = remediation.status.as_ref().map(|it| it.conditions.clone()).unwrap_or_default();
        let verdict = ConditionUpdate::new(true, evidence.kind.as_str(), &evidence.detail);
        conditions::set(&mut conditions, FENCING_SUCCEEDED, verdict, remediation.metadata.generation, time);
        status.extend([("evidence".into(), json!(evidence)), ("conditions".into(), json!(conditions))]);
    }
    if status.is_empty() {
        return Ok(());
    }
    let patch: Patch<Value> = Patch::Merge(
        json!({ "metadata": { "resourceVersion": remediation.resource_version() }, "status": status }),
    );
    let remediations = api.namespaced::<Remediation>(&key.namespace);
    api.call(remediations.patch_status(&key.name, &PatchParams::default(), &patch)).await.map(drop)
}

fn evidence(proof: &Proof, time: Timestamp, observer: &str) -> Evidence {
    let (bound, silence) = (format_duration(proof.promise.bound), format_duration(proof.silence));
    let (kind, detail) = match proof.promise.state {
        State::Dying => (
            EvidenceKind::LastWords,
            format!("it let go of a watchdog set to {bound}, and was then silent for {silence}"),
        ),
        _ => {
            let witnesses = if proof.promise.seat.has_device() { "both witnesses" } else { "its Lease" };
            (
                EvidenceKind::Silence,
                format!(
                    "it promised to end within {bound} of its last word, and {witnesses} heard none for {silence}"
                ),
            )
        }
    };
    Evidence {
        kind,
        boot_id: proof.boot().to_string(),
        observer: Some(observer.into()),
        detail,
        silent_since: time.checked_sub(proof.silence).ok().map(MicroTime),
        proven_at: MicroTime(time),
    }
}

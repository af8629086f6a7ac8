//! A drill: a test message in every mailbox, which each node answers by clearing it.

use super::Observer;
use super::disk::Disk;
use crate::device::{Device, DeviceError};
use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::lease::{Annotation, Drill, DrillResult, MAX_DRILLED};
use sbd_protocol::device::{self, Command, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_service::{Change, Watch};
use serde_json::json;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

pub async fn run(observer: &Observer<'_>) {
    let (api, options) = (&observer.agent.api, &observer.agent.options);
    let own = Watch::relaxed().named(&options.node_name);
    let requests = own.follow::<Lease>(api.namespaced(&options.namespace), |change| {
        if let Change::Set(_, Some(lease)) = change {
            note(observer, &lease);
        }
    });
    tokio::join!(requests, answer(observer));
}

fn note(observer: &Observer<'_>, own: &Lease) {
    let answered = DrillResult::read(own).map(|result| result.id);
    observer.drill.replace(Drill::read(own).map(|drill| drill.id).filter(|id| Some(id) != answered.as_ref()));
    observer.drill_bell.notify_one();
}

async fn answer(observer: &Observer<'_>) {
    let (api, options) = (&observer.agent.api, &observer.agent.options);
    let mut last: Option<DrillResult> = None;
    loop {
        observer.drill_bell.notified().await;
        let Some(id) = observer.drill.take() else { continue };
        let result = match last.take().filter(|last| last.id == id) {
            Some(result) => result,
            None => drill(observer, id).await,
        };
        let patch = json!({ "metadata": { "annotations": { DrillResult::KEY: result.encode() } } });
        if let Err(error) =
            api.merge(api.namespaced::<Lease>(&options.namespace), &options.node_name, patch).await
        {
            tracing::warn!(%error, "cannot report the drill");
        }
        last = Some(result);
    }
}

async fn drill(observer: &Observer<'_>, id: String) -> DrillResult {
    let options = &observer.agent.options;
    // A test must not take the place of a pill.
    let seats: Vec<_> = (observer.peers.borrow().values())
        .filter(|peer| peer.order.is_none())
        .filter_map(|peer| Some(peer.detector().lease()?.promise.seat))
        .filter(|seat| seat.device == options.device_uuid && usize::from(seat.slot) < MAX_DRILLED)
        .collect();
    let pace = observer.effective().map(|it| it.settings.pace);
    let timeout = pace.map_or(Duration::ZERO, |pace| 2 * (pace.device + pace.late));
    let (slots, sender) = (seats.iter().map(|seat| seat.slot).collect(), options.node_name.clone());
    match Disk::new(options).run(move |device, _| test(device, slots, &sender, timeout)).await {
        Ok(round_trip_ms) => DrillResult { id, round_trip_ms, problem: None },
        Err(problem) => DrillResult { id, round_trip_ms: Vec::new(), problem: Some(problem.to_string()) },
    }
}

fn test(
    device: &mut Device,
    slots: Vec<u16>,
    sender: &str,
    timeout: Duration,
) -> Result<Vec<u32>, DeviceError> {
    let (header, count) = (device.header, slots.iter().max().map_or(0, |last| last + 1));
    let mut round_trips = vec![0; count.into()];
    let mut waiting = Vec::new();
    for slot in slots {
        waiting.push((slot, Instant::now()));
        device.write_mailbox(slot, &device::encode_test(sender))?;
    }
    let deadline = Instant::now() + timeout;
    while !waiting.is_empty() && Instant::now() < deadline {
        std::thread::sleep(POLL);
        let bytes = device.read_slots(count)?;
        let mut overwritten = Vec::new();
        waiting.retain(|&(slot, sent)| {
            let mailbox = bytes.get(header.mailbox_offset(slot)..).and_then(|it| it.get(..RECORD_BYTES));
            let mailbox = mailbox.unwrap_or_default();
            if mailbox == [0; RECORD_BYTES]
                && let Some(round_trip) = round_trips.get_mut(usize::from(slot))
            {
                *round_trip = sent.elapsed().as_millis().try_into().unwrap_or(u32::MAX);
            }
            // Observers keep greeting a node that is not armed, which is no answer of the node's.
            let is_greeting = matches!(device::decode_mail(mailbox, header.device), Some(Mail::Greeting(_)));
            overwritten.extend(is_greeting.then_some(slot));
            is_greeting || device::decode_command(mailbox) == Some(Command::Test)
        });
        for slot in overwritten {
            device.write_mailbox(slot, &device::encode_test(sender))?;
        }
    }
    Ok(round_trips)
}

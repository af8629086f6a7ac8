//! Runs a drill for `sbdctl drill`: it writes a harmless test message to every mailbox, and times how
//! long each node takes to clear it. The request and the result are annotations on this node's Lease.

use super::async_device::AsyncDevice;
use crate::agent::Agent;
use crate::device::{Device, DeviceError};
use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::lease::{Annotation, Drill, DrillResult, FromSlot};
use sbd_protocol::device::{self, Command, RECORD_BYTES};
use sbd_protocol::{mailbox::Mail, observer::Observer};
use sbd_service::{Change, Watch};
use serde_json::json;
use std::cell::RefCell;
use std::time::{Duration, Instant};

/// How often the mailboxes are read during a drill.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Answers each request for a drill, until the future is dropped.
pub async fn run(agent: &Agent, observer: &RefCell<Observer>) {
    let (api, options) = (&agent.api, &agent.options);
    // This channel holds the drill that the Lease asks for, unless the Lease has its result too.
    let (sender, mut unanswered) = tokio::sync::watch::channel(None);
    let watch = Watch::relaxed().named(&options.node_name).follow::<Lease>(
        api.namespaced(&options.namespace),
        |change| {
            let Change::Set(_, Some(lease)) = change else { return };
            let answered = DrillResult::read(&lease).map(|result| result.id);
            sender.send_replace(
                FromSlot::<Drill>::read(&lease).filter(|drill| Some(&drill.record.id) != answered.as_ref()),
            );
        },
    );
    let answer = async {
        // If the result cannot be written, the next change of the Lease retries that, and not the drill.
        let mut last: Option<FromSlot<DrillResult>> = None;
        while unanswered.changed().await.is_ok() {
            let Some(request) = unanswered.borrow().clone() else { continue };
            let result = match last.take().filter(|last| last.record.id == request.record.id) {
                Some(result) => result,
                None => FromSlot::new(request.first_slot, drill(agent, observer, request).await),
            };
            let patch = json!({ "metadata": { "annotations": { DrillResult::KEY: result.encode() } } });
            if let Err(error) =
                api.merge(api.namespaced::<Lease>(&options.namespace), &options.node_name, patch).await
            {
                tracing::warn!(%error, "cannot write the result of the drill");
            }
            last = Some(result);
        }
    };
    tokio::join!(watch, answer);
}

/// Runs one drill. Each node gets twice the time after which its heartbeat on the device would count as late.
async fn drill(agent: &Agent, observer: &RefCell<Observer>, request: FromSlot<Drill>) -> DrillResult {
    // A node with an order is left out, as a test message must not overwrite its poison pill.
    let slots =
        observer.borrow().slots_without_order().filter(|&slot| request.index_of(slot).is_some()).collect();
    let (id, first_slot) = (request.record.id, usize::from(request.first_slot));
    let (intervals, sender) = (observer.borrow().config().settings.pace, agent.options.node_name.clone());
    let timeout = 2 * (intervals.device + intervals.late);
    match AsyncDevice::new(&agent.options)
        .run(move |device, _| time_round_trips(device, slots, &sender, timeout))
        .await
    {
        Ok(by_slot) => {
            DrillResult { id, round_trip_ms: by_slot.into_iter().skip(first_slot).collect(), problem: None }
        }
        Err(error) => DrillResult { id, round_trip_ms: Vec::new(), problem: Some(error.to_string()) },
    }
}

/// Sends the test to each slot. Returns, by slot, the milliseconds until it was cleared, or 0 if it was not.
fn time_round_trips(
    device: &mut Device,
    mut slots: Vec<u16>,
    sender: &str,
    timeout: Duration,
) -> Result<Vec<u32>, DeviceError> {
    // A node whose slot is past the end of the device gives no answer, and must not fail the others' test.
    slots.retain(|&slot| slot < device.header.slots);
    let (header, count) = (device.header, slots.iter().max().map_or(0, |last| last + 1));
    let (mut round_trips, mut waiting) = (vec![0; count.into()], Vec::new());
    for slot in slots {
        waiting.push((slot, Instant::now()));
        device.write_mailbox(slot, &device::encode_test(sender))?;
    }
    let deadline = Instant::now() + timeout;
    while !waiting.is_empty() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
        let (bytes, mut overwritten) = (device.read_slots(count)?, Vec::new());
        // Stop waiting for a mailbox that was cleared, which is the answer, or that now holds a poison pill.
        waiting.retain(|&(slot, sent)| {
            let mailbox = bytes.get(header.mailbox_offset(slot)..).unwrap_or_default();
            if let Some(round_trip) =
                round_trips.get_mut(usize::from(slot)).filter(|_| mailbox.starts_with(&[0; RECORD_BYTES]))
            {
                *round_trip = sent.elapsed().as_millis().try_into().unwrap_or(u32::MAX);
            }
            // Observers keep greeting an unarmed node. That is no answer, so the test is sent again.
            let is_greeting = matches!(device::decode_mail(mailbox, header.device), Some(Mail::Greeting(_)));
            overwritten.extend(is_greeting.then_some(slot));
            is_greeting || device::decode_command(mailbox) == Some(Command::Test)
        });
        overwritten
            .into_iter()
            .try_for_each(|slot| device.write_mailbox(slot, &device::encode_test(sender)))?;
    }
    Ok(round_trips)
}

//! Reads every slot in use, in one read, and says what it finds.

use super::disk::Disk;
use super::peer::Peer;
use super::{Observer, RETRY, publish};
use crate::device::{Device, DeviceError, FileId};
use sbd_api::config::EffectiveConfig;
use sbd_api::lease::{Finding, MAX_FINDINGS};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::observer::{DirectRead, Freshness, SlotReading};
use sbd_protocol::{Time, device};
use sbd_service::clock;
use std::time::Duration;

/// However often the bell rings.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

struct Scan {
    identity: FileId,
    slots: Vec<(SlotReading, Option<Mail>)>,
}

pub async fn run(observer: &Observer<'_>) {
    let mut disk = Disk::new(&observer.agent.options);
    let mut identity = None;
    loop {
        let begun = clock::now();
        let Some(effective) = observer.effective().filter(|_| observer.has_all_peers.get()) else {
            clock::sleep_until_or_woken(&observer.scan_bell, begun + RETRY).await;
            continue;
        };
        if observer.agent.options.device.is_none() {
            digest(observer, &effective, None, begun);
            tokio::time::sleep(effective.scan_interval).await;
            continue;
        }
        let scan = read(observer, &mut disk, &effective).await;
        // On another file, what we saw before says nothing.
        let is_same_file = match &scan {
            Ok(scan) => identity.replace(scan.identity) == Some(scan.identity),
            Err(problem) => matches!(problem, DeviceError::Io(_)),
        };
        if !is_same_file {
            observer.peers.borrow_mut().values_mut().for_each(|peer| peer.monitor.forget_slot());
        }
        match scan {
            Ok(scan) => digest(observer, &effective, Some(&scan), begun),
            Err(_) => publish(observer.agent, None),
        }
        tokio::time::sleep(clock::until(begun + SHORTEST_INTERVAL)).await;
        clock::sleep_until_or_woken(&observer.scan_bell, begun + effective.scan_interval).await;
    }
}

async fn read(
    observer: &Observer<'_>,
    disk: &mut Disk,
    effective: &EffectiveConfig,
) -> Result<Scan, DeviceError> {
    let last = observer
        .peers
        .borrow()
        .values()
        .filter_map(|peer| Some(peer.detector().lease()?.promise.seat.slot))
        .max();
    let count = last.map_or(0, |last| last.saturating_add(1));
    let mut scan = std::pin::pin!(disk.run(move |device, _| decode(device, count)));
    match tokio::time::timeout(effective.settings.pace.late, &mut scan).await {
        Ok(scan) => scan,
        Err(_) => {
            publish(observer.agent, None);
            scan.await
        }
    }
}

fn decode(device: &mut Device, count: u16) -> Result<Scan, DeviceError> {
    let (header, identity) = (device.header, device.file_id());
    let sector_bytes = usize::from(header.sector_bytes);
    let slots =
        device.read_slots(count)?.get(sector_bytes..).unwrap_or_default().chunks_exact(2 * sector_bytes);
    let slots = slots.map(|slot| {
        let (promise, mailbox) = slot.split_at(sector_bytes);
        (device::decode_promise(promise), device::decode_mail(mailbox, header.device))
    });
    Ok(Scan { identity, slots: slots.collect() })
}

/// `scan` is `None` if the config has no device.
fn digest(observer: &Observer<'_>, effective: &EffectiveConfig, scan: Option<&Scan>, begun: Time) {
    let (agent, ended) = (observer.agent, clock::now());
    let mut all_peers = observer.peers.borrow_mut();
    let mut peers: Vec<_> = (all_peers.iter_mut())
        .filter_map(|(name, peer)| Some((name, peer.detector().lease()?.promise.seat, peer)))
        .filter(|(_, seat, _)| seat.device == agent.options.device_uuid)
        .filter(|(_, seat, _)| scan.is_none_or(|scan| usize::from(seat.slot) < scan.slots.len()))
        .collect();
    for (_, seat, peer) in &mut peers {
        if let Some((slot, mailbox)) = scan.and_then(|scan| scan.slots.get(usize::from(seat.slot))) {
            show_slot(observer, peer, DirectRead { begun, ended, value: slot.clone() }, *mailbox);
        }
    }
    let freshness =
        Freshness::of(peers.iter().map(|(name, _, peer)| (&peer.monitor, **name == agent.options.node_name)));
    let mut findings = Vec::new();
    for (name, seat, peer) in peers {
        if peer.conclude(&freshness) {
            observer.clerk_bell.notify_one();
        }
        findings.extend(peer.finding(effective.ideal_bound(), ended).map(|finding| (seat.slot, finding)));
        let pace = effective.settings.pace;
        let is_heard = peer.silence(ended) <= pace.lease_alone + pace.late;
        if peer.shown_as_heard.replace(is_heard) != Some(is_heard) {
            agent.metrics.peers.with_label_values(&[name]).set(is_heard.into());
        }
    }
    // The dead also show in their remediations.
    findings.sort_by_key(|(_, finding)| matches!(finding, Finding::Dead(_)));
    publish(agent, Some(findings.into_iter().take(MAX_FINDINGS).collect()));
    observer.post_bell.notify_one();
}

fn show_slot(observer: &Observer<'_>, peer: &mut Peer, slot: DirectRead<SlotReading>, mailbox: Option<Mail>) {
    if peer.monitor.awaits_slot() || peer.order.is_some() {
        observer.judge_bell.notify_one();
        observer.clerk_bell.notify_one();
    }
    peer.saw_slot(slot, mailbox);
}

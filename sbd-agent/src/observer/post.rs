//! R2: writes pills and greetings into mailboxes, and clears pills whose order is gone.

use super::disk::Disk;
use super::{CONCURRENCY, Observer, RETRY};
use futures::StreamExt;
use sbd_protocol::device;
use sbd_protocol::mail::Mail;
use sbd_service::clock;

struct Letter {
    node: String,
    slot: u16,
    mail: Option<Mail>,
}

pub async fn run(observer: &Observer<'_>) {
    let mut disk = Disk::new(&observer.agent.options);
    loop {
        observer.post_bell.notified().await;
        let letters = futures::stream::iter(addressees(observer)).map(|node| compose(observer, node));
        let letters: Vec<_> =
            letters.buffer_unordered(CONCURRENCY).filter_map(std::future::ready).collect().await;
        if !letters.is_empty() && !deliver(observer, &mut disk, letters).await {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn addressees(observer: &Observer<'_>) -> Vec<String> {
    let (me, now) = (&observer.agent.options.node_name, clock::now());
    let peers = observer.peers.borrow();
    peers
        .iter()
        .filter(|(_, peer)| peer.mail_to_post(me, peer.order, now).is_some())
        .map(|(name, _)| name.clone())
        .collect()
}

async fn compose(observer: &Observer<'_>, node: String) -> Option<Letter> {
    let options = &observer.agent.options;
    let is_about_a_pill = observer.with_peer(&node, |peer| {
        peer.order.is_some() || matches!(peer.mailbox, Some(Some(Mail::Order(_))))
    })?;
    // A stale watch could show an order that has been erased, or miss one.
    let order = if is_about_a_pill { observer.read_lease(&node).await.ok()?.order } else { None };
    let (seat, mail) = observer.with_peer(&node, |peer| {
        Some((peer.vigil.lease()?.promise.seat, peer.mail_to_post(&options.node_name, order, clock::now())?))
    })??;
    (seat.device == options.device_uuid && seat.has_device()).then_some(Letter {
        node,
        slot: seat.slot,
        mail,
    })
}

/// Returns whether all were written.
async fn deliver(observer: &Observer<'_>, disk: &mut Disk, letters: Vec<Letter>) -> bool {
    let sender = observer.agent.options.node_name.clone();
    let written = disk.run(move |device, lock| {
        let has_pill = letters.iter().any(|letter| !matches!(letter.mail, Some(Mail::Greeting(_))));
        let _held = has_pill.then(|| lock.hold_briefly());
        for letter in &letters {
            device.write_mailbox(
                letter.slot,
                &device::encode_mail(letter.mail, device.header.device, &sender),
            )?;
        }
        Ok(letters)
    });
    let Ok(letters) =
        written.await.inspect_err(|problem| tracing::debug!(%problem, "cannot write a mailbox"))
    else {
        return false;
    };
    for Letter { node, mail, .. } in letters {
        observer.with_peer(&node, |peer| {
            peer.mailbox = Some(mail);
            if let Some(Mail::Order(boot)) = mail {
                tracing::info!(node, %boot, "wrote a poison pill");
                peer.pill = Some((boot, jiff::Timestamp::now()));
                observer.clerk_bell.notify_one();
            }
        });
    }
    true
}

//! R2: writes pills and greetings into mailboxes, and clears pills whose order is gone.

use super::disk::Disk;
use super::{CONCURRENCY, Observer, RETRY};
use futures::StreamExt;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{Time, device};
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
        let timeout = observer.effective().map(|effective| effective.settings.timeout);
        let letters = futures::stream::iter(addressees(observer)).map(|node| compose(observer, node));
        let letters: Vec<_> =
            letters.buffer_unordered(CONCURRENCY).filter_map(std::future::ready).collect().await;
        let expiry = timeout.map_or(Time::NEVER, |timeout| clock::now() + timeout / 2);
        if !letters.is_empty() && !deliver(observer, &mut disk, letters, expiry).await {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn addressees(observer: &Observer<'_>) -> Vec<String> {
    let me = &observer.agent.options.node_name;
    let peers = observer.peers.borrow();
    peers
        .iter()
        .filter(|(_, peer)| peer.mail_to_post(me, peer.order).is_some())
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
        Some((peer.detector().lease()?.promise.seat, peer.mail_to_post(&options.node_name, order)?))
    })??;
    (seat.device == options.device_uuid && seat.has_device()).then_some(Letter {
        node,
        slot: seat.slot,
        mail,
    })
}

/// Returns whether all were written. None is begun after `expiry`, as its order may be withdrawn by then.
async fn deliver(observer: &Observer<'_>, disk: &mut Disk, mut letters: Vec<Letter>, expiry: Time) -> bool {
    let (sender, count) = (observer.agent.options.node_name.clone(), letters.len());
    let written = disk.run(move |device, lock| {
        let has_pill = letters.iter().any(|letter| !matches!(letter.mail, Some(Mail::Greeting(_))));
        let _held = has_pill.then(|| lock.lock_with_timeout());
        // If the storage hangs, this read waits for it, and not a pill that would land whenever it returns.
        if let Some(letter) = letters.first().filter(|_| has_pill) {
            device.read_mailbox(letter.slot)?;
        }
        let mut written = 0;
        for letter in letters.iter().take_while(|_| clock::now() < expiry) {
            device.write_mailbox(
                letter.slot,
                &device::encode_mail(letter.mail, device.header.device, &sender),
            )?;
            written += 1;
        }
        letters.truncate(written);
        Ok(letters)
    });
    let Ok(letters) =
        written.await.inspect_err(|problem| tracing::debug!(%problem, "cannot write a mailbox"))
    else {
        return false;
    };
    let is_complete = letters.len() == count;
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
    is_complete
}

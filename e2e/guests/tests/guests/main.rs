//! Each test has a control plane and guests of its own, and takes them through several checks,
//! because a start costs more than most checks.

mod clusterlabs;
mod deaths;
mod devices;
mod drivers;
mod lock;
mod outages;

use anyhow::{Result, ensure};
use deaths::Death;
use sbd_guests::{Site, Storage, Watchdog};

const DISK_512: Storage = Storage::Disk { sector_bytes: 512 };
const DISK_4096: Storage = Storage::Disk { sector_bytes: 4096 };

/// The one case that `make test` runs.
#[test]
fn short_a_real_watchdog_ends_a_panicked_kernel_before_the_proof() -> Result<()> {
    let site = Site::armed(DISK_4096, Watchdog::I6300esb)?;
    clusterlabs::their_tool_reads_the_device_and_is_answered(&site, 4096)?;
    deaths::ends_before_the_proof(&site, Death::Panic)?;
    site.ensure_resets(1)
}

fn dies_before_each_proof(site: &Site, deaths: impl IntoIterator<Item = Death>) -> Result<()> {
    for (earlier, death) in deaths.into_iter().enumerate() {
        let proof = deaths::ends_before_the_proof(site, death)?;
        site.recover()?;
        drivers::the_next_boot_knows_how_this_one_ended(site, proof.reset)?;
        site.ensure_resets(earlier + 1)?;
    }
    Ok(())
}

fn dies_in_every_way(storage: Storage) -> Result<()> {
    dies_before_each_proof(&Site::armed(storage, Watchdog::I6300esb)?, Death::ALL)
}

fn dies_when_it_must(watchdog: Watchdog, deaths: impl IntoIterator<Item = Death>) -> Result<()> {
    let site = Site::armed(DISK_512, watchdog)?;
    dies_before_each_proof(&site, deaths)?;
    outages::sigterm_resets_nobody(&site)
}

fn all_but(spared: &[Death]) -> impl Iterator<Item = Death> {
    Death::ALL.into_iter().filter(|death| !spared.contains(death))
}

#[test]
fn fencing_on_a_disk_with_512_byte_sectors() -> Result<()> {
    dies_in_every_way(DISK_512)
}

#[test]
fn fencing_on_a_disk_with_4096_byte_sectors() -> Result<()> {
    dies_in_every_way(DISK_4096)
}

#[test]
fn fencing_on_nfs() -> Result<()> {
    dies_in_every_way(Storage::Nfs)
}

#[test]
fn fencing_with_itco() -> Result<()> {
    dies_when_it_must(Watchdog::Itco, all_but(&[Death::Order]))
}

/// A kernel's timer does not fire after its panic.
#[test]
fn fencing_with_softdog() -> Result<()> {
    dies_when_it_must(Watchdog::Softdog, all_but(&[Death::Order, Death::Panic]))
}

/// This driver rounds odd timeouts up, and does not say so.
#[test]
fn fencing_with_ib700() -> Result<()> {
    let site = Site::armed(DISK_512, Watchdog::Ib700)?;
    ensure!(deaths::promised(&site)? == (2.0, 16.0), "it must count on neither 1 s nor 3 s");
    dies_before_each_proof(&site, [Death::Pill, Death::KilledLate])
}

/// This driver declares no abilities, and starts its timer only at the first ping.
#[test]
fn fencing_with_ipmi() -> Result<()> {
    dies_when_it_must(Watchdog::Ipmi, [Death::Pill, Death::KilledLate, Death::CutOff])
}

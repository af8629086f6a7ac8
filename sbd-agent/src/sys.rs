//! The system calls that have no safe wrapper. All of the agent's `unsafe` is here.

#![allow(unsafe_code)]

use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::{ioctl_read, ioctl_read_bad, ioctl_readwrite};
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The kernel's `struct watchdog_info`.
#[derive(Default)]
#[repr(C)]
pub struct WatchdogInfo {
    /// The `WDIOF_*` flags that the driver supports.
    pub options: u32,
    firmware_version: u32,
    /// The driver's name, padded with zeros.
    pub identity: [u8; 32],
}

/// The ioctl requests of `linux/watchdog.h`, each with its group and number from there, and the one that
/// reads a block device's sector size.
mod requests {
    use super::{WatchdogInfo, c_int, ioctl_read, ioctl_read_bad, ioctl_readwrite};

    ioctl_read!(get_support, b'W', 0, WatchdogInfo);
    ioctl_read!(get_boot_status, b'W', 2, c_int);
    ioctl_read!(keep_alive, b'W', 5, c_int);
    ioctl_readwrite!(set_timeout, b'W', 6, c_int);
    ioctl_read!(get_timeout, b'W', 7, c_int);
    ioctl_read_bad!(sector_bytes, libc::BLKSSZGET, c_int);
}

type Request<T> = unsafe fn(c_int, *mut T) -> nix::Result<c_int>;

/// Makes a request with `value` as its argument, and returns the value as the kernel left it.
/// A request that only reads ignores the value that it is given, so its callers pass 0.
fn ioctl<T>(request: Request<T>, file: &File, mut value: T) -> io::Result<T> {
    // SAFETY: each request in `requests` touches at most the `T` that it is declared with, and any bytes
    // are a valid value of those types. The descriptor is open for as long as `file` is borrowed.
    unsafe { request(file.as_raw_fd(), &raw mut value) }?;
    Ok(value)
}

pub fn watchdog_info(watchdog: &File) -> io::Result<WatchdogInfo> {
    ioctl(requests::get_support, watchdog, WatchdogInfo::default())
}

/// Returns the `WDIOF_*` flags that say what caused the last reset.
pub fn watchdog_boot_status(watchdog: &File) -> io::Result<c_int> {
    ioctl(requests::get_boot_status, watchdog, 0)
}

pub fn ping(watchdog: &File) -> io::Result<()> {
    ioctl(requests::keep_alive, watchdog, 0).map(drop)
}

/// Asks for a timeout, and returns the one that the driver chose.
pub fn set_timeout(watchdog: &File, seconds: c_int) -> io::Result<c_int> {
    ioctl(requests::set_timeout, watchdog, seconds)
}

pub fn get_timeout(watchdog: &File) -> io::Result<c_int> {
    ioctl(requests::get_timeout, watchdog, 0)
}

pub fn sector_bytes(block_device: &File) -> io::Result<c_int> {
    ioctl(requests::sector_bytes, block_device, 0)
}

/// Gives the calling thread its own copy of the table of open files. A file that the thread opens from then on
/// must never be used or dropped by another thread, nor the other way round, since its number means another
/// file there.
pub fn unshare_files() -> io::Result<()> {
    // SAFETY: this call takes no pointer, and every descriptor that is open now stays open in both tables.
    Ok(nix::errno::Errno::result(unsafe { libc::unshare(libc::CLONE_FILES) }).map(drop)?)
}

/// Real-time priorities, which run from 1 to 99.
#[derive(Clone, Copy)]
pub enum Priority {
    /// For the threads that read from the network. It is lower, so that a flood cannot delay the others.
    Network = 40,
    Watchdog = 50,
}

/// Gives the calling thread real-time priority. If the kernel refuses, this asks for the highest
/// normal priority instead, and returns the first error.
pub fn raise_priority(priority: Priority) -> io::Result<()> {
    let parameter = libc::sched_param { sched_priority: priority as c_int };
    // SAFETY: `parameter` outlives the call. On Linux, 0 is the calling thread.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_RR, &raw const parameter) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    // SAFETY: this call takes no pointer. 0 is the calling thread again, and -20 is the best nice value.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
    Err(error)
}

/// Pages in and locks the whole program now. Stacks and heaps are locked when they are first touched.
pub fn lock_memory() -> io::Result<()> {
    lock_program().or_else(|_| mlockall(MlockAllFlags::MCL_CURRENT))?;
    mlockall(MlockAllFlags::from_bits_retain(libc::MCL_FUTURE | libc::MCL_ONFAULT))?;
    // Under a limit on locked memory, a later allocation would fail instead of staying unlocked. A trial
    // mapping of 1 GiB detects such a limit, and then only the current memory is locked.
    if let Err(error) = memmap2::MmapOptions::new().len(1 << 30).no_reserve_swap().map_anon() {
        nix::sys::mman::munlockall()?;
        mlockall(MlockAllFlags::MCL_CURRENT)?;
        return Err(error);
    }
    Ok(())
}

/// Does what `MCL_CURRENT` does, but without paging in the unused parts of the main thread's stack and heap.
fn lock_program() -> io::Result<()> {
    mlockall(MlockAllFlags::from_bits_retain(libc::MCL_CURRENT | libc::MCL_ONFAULT))?;
    // The stack, the heap and the kernel's own mappings have their names in brackets. A guard page has no
    // permissions, and cannot be paged in.
    let is_wanted = |line: &&str| !line.ends_with(']') && !line.contains(" ---p ");
    for line in std::fs::read_to_string("/proc/self/maps")?.lines().filter(is_wanted) {
        let mut addresses = line.split(['-', ' ']).map(|field| usize::from_str_radix(field, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (addresses.next(), addresses.next()) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        // SAFETY: this call changes no memory, and fails if the range is not mapped.
        let result = unsafe { libc::mlock(std::ptr::without_provenance(start), end.saturating_sub(start)) };
        nix::errno::Errno::result(result)?;
    }
    Ok(())
}

//! Reads a process's CPU time, memory, file descriptors and I/O counts from the kernel.

use std::collections::HashMap;
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

pub const MIB: f64 = 1024.0 * 1024.0;

/// A process's CPU time and memory at one moment.
#[derive(Clone, Copy)]
pub struct Usage {
    taken: Instant,
    cpu_seconds: f64,
    pub resident_mib: f64,
    pub peak_mib: f64,
    /// The resident memory that is not backed by a file, such as the program's binary.
    pub anonymous_mib: f64,
}

impl Usage {
    /// The usage of an agent's worker includes that of its supervisor, apart from the program that they share.
    pub fn of(pid: u32) -> Result<Self> {
        let mut usage = Self::of_one_process(pid)?;
        let parent = parent_of(pid)?;
        if fs::read_to_string(format!("/proc/{parent}/comm")).is_ok_and(|comm| comm == "sbd-supervisor\n") {
            let supervisor = Self::of_one_process(parent)?;
            usage.cpu_seconds += supervisor.cpu_seconds;
            for mib in [&mut usage.resident_mib, &mut usage.peak_mib, &mut usage.anonymous_mib] {
                *mib += supervisor.anonymous_mib;
            }
        }
        Ok(usage)
    }

    fn of_one_process(pid: u32) -> Result<Self> {
        let cpu = clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?.now()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mib = |name| field(&status, name).map(|kib| kib / 1024.0);
        let unmapped = unmapped_program_kib(&fs::read_to_string(format!("/proc/{pid}/smaps"))?) / 1024.0;
        Ok(Self {
            taken: Instant::now(),
            cpu_seconds: std::time::Duration::from(cpu).as_secs_f64(),
            resident_mib: mib("VmRSS")? + unmapped,
            peak_mib: mib("VmHWM")?,
            anonymous_mib: mib("RssAnon")?,
        })
    }

    pub fn millicores_since(&self, earlier: &Self) -> f64 {
        1000.0 * (self.cpu_seconds - earlier.cpu_seconds) / (self.taken - earlier.taken).as_secs_f64()
    }
}

/// Returns how much of a locked program is missing from `VmRSS`. The kernel can unmap pages of a locked file
/// for a time, and the figure would then be too low.
fn unmapped_program_kib(smaps: &str) -> f64 {
    // Each mapping ends with its line of flags, so those begin the next part.
    let parts: Vec<_> = smaps.split("VmFlags:").collect();
    let unmapped = parts.windows(2).filter_map(|pair| {
        let is_locked = pair[1].lines().next()?.split(' ').any(|flag| flag == "lo");
        let unmapped = field(pair[0], "Size").ok()? - field(pair[0], "Rss").ok()?;
        (is_locked && pair[0].contains(" /")).then_some(unmapped)
    });
    unmapped.sum()
}

fn parent_of(pid: u32) -> Result<u32> {
    Ok(field(&fs::read_to_string(format!("/proc/{pid}/status"))?, "PPid")? as u32)
}

/// Returns the worker of each of these supervisors. It reads /proc once, since that lists thousands of processes.
pub fn workers_of(supervisors: &[u32]) -> Result<Vec<u32>> {
    let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children: HashMap<u32, u32> = ids.filter_map(|id| Some((parent_of(id).ok()?, id))).collect();
    supervisors.iter().map(|id| children.get(id).copied().context("an agent has no worker")).collect()
}

/// Counts a process's open file descriptors.
pub fn count_descriptors(pid: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

/// The read calls and the write calls that an agent's device thread has made. That thread does no other I/O.
pub struct DeviceCalls {
    pub reads: f64,
    pub writes: f64,
}

pub fn device_calls(pid: u32) -> Result<DeviceCalls> {
    let tasks = format!("/proc/{pid}/task");
    let io = fs::read_to_string(format!("{tasks}/{}/io", find_id(&tasks, "device")?))?;
    Ok(DeviceCalls { reads: field(&io, "syscr")?, writes: field(&io, "syscw")? })
}

/// Returns the id of the process or thread with this name in a /proc `directory`. The kernel keeps only 15
/// bytes of a name.
pub fn find_id(directory: &str, name: &str) -> Result<u32> {
    let is_named = |id: &u32| {
        fs::read_to_string(format!("{directory}/{id}/comm"))
            .is_ok_and(|comm| comm.trim() == name.get(..15).unwrap_or(name))
    };
    let mut ids = fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.find(is_named).with_context(|| format!("{directory} has no {name}"))
}

/// Returns the number on the line `name:` of a /proc file.
fn field(text: &str, name: &str) -> Result<f64> {
    let value =
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.with_context(|| format!("the kernel shows no {name}"))?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_program_counts_in_full_but_an_untouched_stack_does_not() {
        let mapping =
            |name, flags| format!("0-1 r--p 0 0:0 0 {name}\nSize: 40 kB\nRss: 8 kB\nVmFlags: {flags}\n");
        let smaps = [mapping("/sbd-agent", "rd lo"), mapping("", "rd lo lf"), mapping("/unlocked", "rd")];
        assert_eq!(unmapped_program_kib(&smaps.concat()), 32.0);
    }
}

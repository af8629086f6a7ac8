//! The kinds of watchdog and shared storage that a guest can have.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watchdog {
    I6300esb,
    Itco,
    Softdog,
    Ib700,
    Ipmi,
}

impl Watchdog {
    pub(crate) fn qemu_arguments(self) -> &'static str {
        match self {
            Self::I6300esb => "-machine pc -device i6300esb",
            Self::Itco => "-machine q35 -global ICH9-LPC.noreboot=off",
            Self::Softdog => "-machine pc",
            Self::Ib700 => "-machine pc -device ib700",
            Self::Ipmi => "-machine pc -device ipmi-bmc-sim,id=bmc -device isa-ipmi-kcs,bmc=bmc",
        }
    }

    /// Returns the script that loads this watchdog's driver in a guest.
    pub fn driver_script(self) -> &'static str {
        match self {
            Self::I6300esb => "load i6300esb",
            Self::Itco => "load lpc_ich; load iTCO_wdt",
            Self::Softdog => "load softdog",
            Self::Ib700 => "load ib700wdt",
            Self::Ipmi => "load ipmi_si; load ipmi_watchdog",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// One raw disk, which is `/dev/vda` in every guest.
    Disk { sector_bytes: u16 },
    /// NFS 4.2 from the kernel of a third guest.
    Nfs,
}

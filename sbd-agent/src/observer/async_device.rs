//! The observer's I/O on the SBD device. Each call runs on another thread, as it may hang.

use crate::device::{Device, DeviceError, FileId, FileLock, Growth};
use crate::options::Options;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::observer::{MailWrite, Slots};
use sbd_protocol::{DeviceId, Time, device};
use sbd_service::clock;
use std::path::PathBuf;

/// The SBD device, for a task that must not block. One call is in flight at a time.
pub struct AsyncDevice {
    path: PathBuf,
    id: DeviceId,
    /// The open device and its lock file. This is `None` while another thread has them.
    files: Option<(Option<Device>, FileLock)>,
    /// The file that the slots were last read from.
    last_read: Option<FileId>,
    growth: Growth,
}

impl AsyncDevice {
    pub fn new(options: &Options) -> Self {
        Self {
            path: options.device.clone().unwrap_or_default(),
            id: options.device_uuid,
            files: None,
            last_read: None,
            growth: Growth::default(),
        }
    }

    /// Runs `work` on another thread, after opening the device if it is not open.
    pub async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Device, &mut FileLock) -> Result<T, DeviceError> + Send + 'static,
    ) -> Result<T, DeviceError> {
        let (path, id) = (self.path.clone(), self.id);
        let (mut cached, mut lock) = self.files.take().unwrap_or_else(|| (None, FileLock::new(&path)));
        let task = tokio::task::spawn_blocking(move || {
            (Device::with_cached(&mut cached, &path, id, |device| work(device, &mut lock)), (cached, lock))
        });
        let (result, files) = task.await.map_err(|error| DeviceError::Io(error.into()))?;
        self.files = Some(files);
        result
    }

    /// Reads the first `count` slots, or gives `None` on a failure. Also returns whether the file may differ
    /// from the one read before, as it may after any failure but an I/O error. A device that has fewer slots
    /// is made to grow.
    pub async fn read_slots(&mut self, count: u16) -> (Option<Slots>, bool) {
        let read = self.run(move |device, _| {
            let (header, file) = (device.header, device.file_id());
            let sector_bytes = usize::from(header.sector_bytes);
            let after_header = device.read_slots(count)?.get(sector_bytes..).unwrap_or_default();
            let slots = after_header.chunks_exact(2 * sector_bytes).map(|slot| {
                let (promise, mailbox) = slot.split_at(sector_bytes);
                (device::decode_promise(promise), device::decode_mail(mailbox, header.device))
            });
            let slots = slots.collect();
            Ok((file, slots, count > device.header.slots))
        });
        match read.await {
            Ok((file, slots, is_too_small)) => {
                if is_too_small {
                    self.growth.start(&self.path, self.id);
                }
                (Some(slots), self.last_read.replace(file) != Some(file))
            }
            Err(error) => (None, !matches!(error, DeviceError::Io(_))),
        }
    }

    /// Makes the writes in order, and begins none after `expires`. Returns those that are known to be made,
    /// which after a failure is none. `sender` is the name of this node.
    pub async fn write_mail(
        &mut self,
        sender: String,
        writes: Vec<MailWrite>,
        expires: Time,
    ) -> Vec<MailWrite> {
        let write_all = self.run(move |device, lock| {
            // The file lock is taken only to write or clear a poison pill, and not for greetings.
            let pill = writes.iter().find(|write| !matches!(write.mail, Some(Mail::Greeting(_))));
            let _guard = pill.map(|_| lock.lock_with_timeout());
            // This read is made so that hung storage blocks here, and not in the write. A pill that hung
            // would land whenever the storage came back, perhaps long after its order was withdrawn.
            if let Some(pill) = pill {
                device.read_mailbox(pill.slot)?;
            }
            let mut written = Vec::new();
            for write in writes.into_iter().take_while(|_| clock::now() < expires) {
                device.write_mailbox(
                    write.slot,
                    &device::encode_mail(write.mail, device.header.device, &sender),
                )?;
                if let Some(Mail::Order(boot)) = write.mail {
                    tracing::info!(node = write.node, %boot, "wrote a poison pill");
                }
                written.push(write);
            }
            Ok(written)
        });
        write_all
            .await
            .inspect_err(|error| tracing::debug!(%error, "cannot write a mailbox"))
            .unwrap_or_default()
    }
}

impl Drop for AsyncDevice {
    /// Closes the files on another thread, because even closing a file can hang.
    fn drop(&mut self) {
        if let (Some(files), Ok(runtime)) = (self.files.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(files));
        }
    }
}

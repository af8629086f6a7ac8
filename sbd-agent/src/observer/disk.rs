//! The device, for a task that must not block. One call is in flight at a time.

use crate::device::{Device, DeviceError, FileLock};
use crate::options::Options;
use sbd_protocol::DeviceId;
use std::path::PathBuf;

pub struct Disk {
    path: PathBuf,
    id: DeviceId,
    /// `None` while another thread has them.
    parts: Option<(Option<Device>, FileLock)>,
}

impl Disk {
    pub fn new(options: &Options) -> Self {
        Self { path: options.device.clone().unwrap_or_default(), id: options.device_uuid, parts: None }
    }

    pub async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Device, &mut FileLock) -> Result<T, DeviceError> + Send + 'static,
    ) -> Result<T, DeviceError> {
        let (path, id) = (self.path.clone(), self.id);
        let (mut kept, mut lock) = self.parts.take().unwrap_or_else(|| (None, FileLock::new(&path)));
        let task = tokio::task::spawn_blocking(move || {
            let result = Device::with_cached(&mut kept, &path, id, |device| work(device, &mut lock));
            (result, (kept, lock))
        });
        let (result, parts) = task.await.map_err(|error| DeviceError::Io(error.into()))?;
        self.parts = Some(parts);
        result
    }
}

impl Drop for Disk {
    /// Even closing a file can hang.
    fn drop(&mut self) {
        if let (Some(parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(parts));
        }
    }
}

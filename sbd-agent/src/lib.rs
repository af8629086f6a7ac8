//! The agent: threads around [`sbd_protocol`].
//!
//! The [`watchdog_loop`] thread makes every decision about this node, and owns its watchdog. It never
//! waits on storage or the network: the [`device`] thread does the one, and the main thread's
//! tasks the other.

mod crash_loop;
mod desired_state;
pub mod device;
mod lease_heartbeat;
mod lock_file;
mod metrics;
mod observer;
mod options;
mod standalone;
mod sys;
mod watchdog;
mod watchdog_loop;

pub use options::Options;

use anyhow::Context;
use crash_loop::CrashLoopDetector;
use futures::FutureExt;
use lock_file::LockFile;
use metrics::Metrics;
use sbd_api::lease::Finding;
use sbd_protocol::BootId;
use sbd_service::{Connection, http};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use watchdog_loop::{Input, WatchdogLoop};

/// What the main thread's tasks share.
struct Agent {
    options: Options,
    boot: BootId,
    api: Connection,
    metrics: Arc<Metrics>,
    watchdog_loop: Sender<Input>,
    /// Our Lease's resourceVersion, as last seen.
    lease_version: RefCell<Option<String>>,
    /// Our Lease says so.
    is_armed: Cell<bool>,
    crashes: CrashLoopDetector,
    findings: RefCell<Option<BTreeMap<u16, Finding>>>,
}

impl Agent {
    fn send(&self, input: Input) {
        // The keeper has ended only if the process is about to.
        self.watchdog_loop.send(input).ok();
    }
}

/// Returns once the agent has been told to stop and has disarmed.
pub fn run(options: Options) -> ExitCode {
    // Before any thread starts, or all of its stack would be brought in.
    let locked = sys::lock_memory();
    let _logs = sbd_service::logging::start(options.log_level);
    if let Err(error) = locked {
        tracing::warn!(%error, "cannot lock the agent in memory, so memory pressure may reset the node");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(serve(options));
        // A thread may hang on the storage for ever.
        runtime.shutdown_background();
        result
    });
    result.inspect_err(|error| tracing::error!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(mut options: Options) -> anyhow::Result<()> {
    let mut termination = Box::pin(sbd_service::termination()?);
    let boot = read_boot_id(&options)?;
    let standalone = standalone::settings(&options.standalone)?;
    let api = Connection::infer().await?;
    if options.namespace.is_empty() {
        options.namespace = api.client().default_namespace().into();
    }
    let listener = http::listen(options.listen).await?;
    let metrics = Arc::new(Metrics::new(options.device.is_some())?);
    let lock = tokio::select! {
        lock = wait_for_lock(&options) => lock?,
        () = &mut termination => return Ok(()),
    };
    tracing::info!(node = options.node_name, %boot, version = env!("CARGO_PKG_VERSION"), "started");

    let (watchdog_loop, inbox) = mpsc::channel();
    let (lease_rounds, lease_inbox) = tokio::sync::mpsc::unbounded_channel();
    let terms = lock.terms().filter(|terms| terms.boot == boot);
    let device_rounds = device::heartbeat::start(
        options.device.clone().unwrap_or_default(),
        terms.as_ref().map(|it| it.seat),
        watchdog_loop.clone(),
    )?;
    WatchdogLoop::new(&options, boot, lock, terms, device_rounds, lease_rounds, metrics.clone())
        .start(inbox)?;

    let crashes = CrashLoopDetector::new(options.pod_uid.clone());
    let agent = Agent {
        options,
        boot,
        api,
        metrics,
        watchdog_loop,
        lease_version: None.into(),
        is_armed: false.into(),
        crashes,
        findings: None.into(),
    };
    let stop = async {
        termination.await;
        tracing::info!("told to stop");
    };
    let duties = async {
        match standalone {
            Some(settings) => standalone::follow(&agent, settings, stop).await,
            None => drop(tokio::join!(stop.map(|()| agent.send(Input::Stop)), desired_state::follow(&agent))),
        }
    };
    let forever = async { tokio::join!(duties, http::serve(listener, &*agent.metrics)) };
    tokio::select! {
        // The keeper closes this channel when the agent may exit.
        () = lease_heartbeat::make_rounds(&agent, lease_inbox) => {}
        _ = forever => {}
    }
    tracing::info!("stopped");
    Ok(())
}

fn read_boot_id(options: &Options) -> anyhow::Result<BootId> {
    let read = || anyhow::Ok(std::fs::read_to_string(&options.boot_id_path)?.trim().parse()?);
    read()
        .with_context(|| format!("{} holds no boot id: check --boot-id-path", options.boot_id_path.display()))
}

/// N3: one agent a node. The one before may still be disarming.
async fn wait_for_lock(options: &Options) -> anyhow::Result<LockFile> {
    let mut has_said = false;
    loop {
        let lock = LockFile::try_take(&options.state_dir).with_context(|| {
            format!("cannot lock a file in {}: check --state-dir", options.state_dir.display())
        })?;
        if let Some(lock) = lock {
            return Ok(lock);
        }
        if !std::mem::replace(&mut has_said, true) {
            tracing::info!("waiting for the other agent on this node to stop");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

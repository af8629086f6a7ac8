//! The agent, which runs on every node: threads and I/O around the decisions in [`sbd_protocol`].
//!
//! It is two processes. The `supervisor` only restarts the worker, which has the threads below. This file
//! starts them and connects them.
//!
//! | Thread | Modules | Job |
//! |---|---|---|
//! | `watchdog-loop` | `watchdog_loop`, `watchdog` | Makes every decision about this node, and owns its watchdog. It never waits on storage or the network. |
//! | `device` | [`device`] | Writes heartbeats to the SBD device. |
//! | `peer-listener` | `peers` | Acknowledges other nodes' heartbeats on the UDP port, and answers observers. |
//! | `peer-sender`, `peer-receiver` | `peers` | Send this agent's heartbeats and questions to peers, and take the replies. |
//! | `logind`, `run-nologin` | `shutdown` | Wait for a sign that the node is shutting down. |
//! | Main | `lease_heartbeat`, `desired_state` or `standalone`, `assigned_tasks`, `observer`, `hand_over`, `boot_note`, `peers`, `probes` | Runs the async tasks, which make all API calls. |

mod agent;
mod api_servers;
mod assigned_tasks;
mod boot_note;
mod crash_loop;
mod desired_state;
pub mod device;
mod hand_over;
mod lease_heartbeat;
mod lock_file;
mod metrics;
mod observer;
mod options;
mod peers;
mod probes;
mod record_file;
mod reset_notice;
mod shutdown;
mod small_node;
mod standalone;
mod supervisor;
mod sys;
mod watchdog;
mod watchdog_loop;
mod witness_names;

pub use options::Options;

use agent::Agent;
use anyhow::Context;
use boot_note::BootNote;
use crash_loop::CrashLoopDetector;
use futures::FutureExt;
use metrics::Metrics;
use peers::Peers;
use sbd_protocol::{BootId, Promise, Settings};
use sbd_service::Connection;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use supervisor::Role;
use tokio::sync::mpsc::UnboundedReceiver;
use watchdog_loop::{Input, LeaseHeartbeat, Links, Locked};

/// Runs the supervisor or its worker, until the agent has been stopped or fails to start.
pub fn run(options: Options) -> ExitCode {
    let role = Role::of_this_process();
    // Memory is locked before any thread starts. Otherwise each thread's whole stack would be paged in.
    let lock_result = sys::lock_memory();
    let _logs = sbd_service::logging::start(options.log_level);
    if let (Err(error), Some(_)) = (lock_result, role) {
        tracing::warn!(%error, "cannot lock the agent in memory, so memory pressure may reset the node");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = match role {
            Some(role) => runtime.block_on(work(options, role)).map(|()| true),
            None => runtime.block_on(supervisor::run()),
        };
        // Do not wait for the runtime's threads, because one may hang on the storage for ever.
        runtime.shutdown_background();
        result
    });
    let has_succeeded = result.inspect_err(|error| tracing::error!("{error:#}")).unwrap_or(false);
    if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Starts the worker's threads, and runs the main thread's tasks.
async fn work(mut options: Options, role: Role) -> anyhow::Result<()> {
    let signal = sbd_service::termination()?.map(|()| tracing::info!("received a signal to stop"));
    let stop_signal = async {
        if !role.is_stopping {
            signal.await
        }
    }
    .shared();
    let boot = read_boot_id(&options)?;
    let standalone_settings = standalone::settings(&options.standalone)?;
    let api = Connection::infer().await?;
    if options.namespace.is_empty() {
        options.namespace = api.client().default_namespace().into();
    }
    let metrics = Arc::new(Metrics::new(options.device.is_some())?);
    let ((to_watchdog_loop, inbox), (to_device_thread, device_inbox)) = (mpsc::channel(), mpsc::channel());
    let (to_lease_task, lease_inbox) = tokio::sync::mpsc::unbounded_channel();
    let (to_boot_note_task, notes) = tokio::sync::mpsc::unbounded_channel();
    let peer_requests = mpsc::channel();
    let to_peers = peer_requests.0.clone();
    let links =
        Links { to_device_thread, to_lease_task, to_boot_note_task, to_peers, metrics: metrics.clone() };
    let locked = watchdog_loop::start(options.clone(), role, boot, links, inbox)?;
    let acks = to_watchdog_loop.clone();
    let peers = Peers::new(
        peer_setup(&options),
        (options.node_name.clone(), boot),
        metrics.peer_witness.clone(),
        peer_requests,
        move |batch| drop(acks.send(Input::PeerAcks(batch))),
    )?;
    let agent = Agent {
        crash_loop: CrashLoopDetector::new(options.pod_uid.clone()),
        options,
        boot,
        api,
        metrics,
        boot_history: Default::default(),
        peers,
        lease_version: None.into(),
        is_armed: false.into(),
        reset_notice: Default::default(),
        findings: None.into(),
        silences: None.into(),
        standbys: Vec::new().into(),
        watchdog_loop: to_watchdog_loop,
    };
    let tasks = async {
        let locked = tokio::select! {
            locked = locked => locked,
            never = stand_by(&agent, role, stop_signal.clone()) => match never {},
        };
        let Ok(locked) = locked else { return Ok(()) };
        be_active(&agent, locked, standalone_settings, (device_inbox, lease_inbox, notes), stop_signal).await
    };
    tokio::select! {
        result = tasks => result,
        () = api_servers::run(&agent) => Ok(()),
    }
}

/// What the main thread does once this agent has the lock file. `requests` come from the watchdog loop.
async fn be_active(
    agent: &Agent,
    locked: Locked,
    standalone_settings: Option<Settings>,
    requests: (mpsc::Receiver<Promise>, UnboundedReceiver<LeaseHeartbeat>, UnboundedReceiver<BootNote>),
    stop_signal: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (device_inbox, lease_inbox, notes) = requests;
    tracing::info!(node = agent.options.node_name, boot = %agent.boot, version = env!("CARGO_PKG_VERSION"), "started");

    let (device_results, device_warnings) = (agent.watchdog_loop.clone(), agent.watchdog_loop.clone());
    // Without a device the path is empty, so no heartbeat on it can succeed.
    device::heartbeat::start(
        agent.options.device.clone().unwrap_or_default(),
        locked.resumed_seat,
        device_inbox,
        move |result| drop(device_results.send(Input::DeviceHeartbeat(result))),
        move |warning| drop(device_warnings.send(Input::DeviceWarning(warning))),
    )?;
    if let Some(run_dir) = &agent.options.host_run_dir {
        shutdown::watch(run_dir, agent.watchdog_loop.clone());
    }
    let follow_desired_state = async {
        if let Some(settings) = standalone_settings {
            standalone::run(agent, settings, stop_signal).await;
        } else {
            let pass_on_stop = stop_signal.map(|()| agent.send(hand_over::input_for_stop(agent)));
            tokio::join!(pass_on_stop, desired_state::run(agent), hand_over::serve(agent));
        }
    };
    let probes = probes::serve(agent, probes::Active::new(agent));
    let announce = || agent.send(Input::FindingsChanged);
    let boot_notes = agent.boot_history.run(agent.boot, agent.options.cache_dir.clone(), notes, announce);
    // The API may be down, so a node that relies on peers cannot wait for the SBDConfig to say so.
    if locked.has_peers {
        agent.peers.start();
    }
    let peers = agent.peers.run(|| agent.send(Input::PeerStatusChanged));
    let endless_tasks = async { tokio::join!(peers, follow_desired_state, probes, boot_notes) };
    tokio::select! {
        () = lease_heartbeat::run(agent, lease_inbox) => {}
        // The watchdog loop has ended. A heartbeat that is still under way is not waited for.
        _ = locked.ended => {}
        _ = endless_tasks => {}
    }
    tracing::info!("stopped");
    Ok(())
}

/// What the main thread does while another agent on this node has the lock file.
async fn stand_by(
    agent: &Agent,
    role: Role,
    stop_signal: impl Future<Output = ()>,
) -> std::convert::Infallible {
    let offer = hand_over::stand_by(agent, role).then(|()| probes::serve(agent, probes::Waiting));
    tokio::select! {
        () = offer => {}
        () = stop_signal => agent.send(Input::Stop),
    }
    std::future::pending().await
}

/// Returns `None` if this agent can have no peers. Use the result before any connection is made, because the
/// listener's thread keeps a copy of each open descriptor.
fn peer_setup(options: &Options) -> Option<peers::Setup> {
    Some(peers::Setup {
        address: (options.node_ip?, options.listen.port()).into(),
        key_file: options.peer_keys.clone().filter(|_| !options.is_standalone())?,
        // A killed worker keeps its files while a thread hangs on the storage. With a table of its own, the
        // listener frees the port for the next worker all the same.
        prepare_listener: || drop(sys::unshare_files()),
    })
}

fn read_boot_id(options: &Options) -> anyhow::Result<BootId> {
    let path = &options.boot_id_path;
    let read = || anyhow::Ok(std::fs::read_to_string(path)?.trim().parse()?);
    read().with_context(|| format!("cannot read a boot id from {}: check --boot-id-path", path.display()))
}

//! Simulated requests to the Kubernetes API, and watches on it.

use crate::state::api_objects::ApiObjects;
use crate::state::link::{Health, Outcome};
use crate::world::{Process, World};
use crate::{check, secs};
use sbd_protocol::Time;
use sbd_protocol::node::{LEASE_DEADLINE, RoundFailed};
use std::rc::Rc;

/// Makes one request, of which `request` is the effect in the API server. A request that fails may still take
/// effect, even after its caller has died. Every failure is [`RoundFailed`], whether or not it is a
/// heartbeat's.
pub async fn call<T>(
    process: &Process,
    request: impl FnOnce(&Rc<World>) -> T + 'static,
) -> Result<T, RoundFailed> {
    process.network_delay().await;
    match process.api.draw_outcome(&process.random) {
        Outcome::Succeeds => {
            let reply = request(process);
            process.network_delay().await;
            return Ok(reply);
        }
        Outcome::RequestLost => {}
        Outcome::ReplyLost => drop(request(process)),
        Outcome::LandsLate => {
            process.after(process.random.up_to(secs(10)), |world| drop(request(world)));
            process.executor.sleep(LEASE_DEADLINE).await;
        }
        Outcome::Hangs => process.executor.sleep(LEASE_DEADLINE).await,
    }
    Err(RoundFailed)
}

/// Makes a request that passes through the admission webhooks, so a slow webhook delays it.
pub async fn write<T>(
    process: &Process,
    request: impl FnOnce(&Rc<World>) -> T + 'static,
) -> Result<T, RoundFailed> {
    if !process.write_delay.get().is_zero() {
        process.count("slow writes");
        process.executor.sleep(process.write_delay.get()).await;
    }
    call(process, request).await
}

/// Makes a quorum read of the node's objects.
pub async fn get(process: &Process, node: usize) -> Result<Rc<ApiObjects>, RoundFailed> {
    call(process, move |world| world.objects(node)).await
}

/// Calls `deliver` with the node's objects at the start and after they change. They may be stale on arrival.
pub fn watch(process: &Process, node: usize, mut deliver: impl FnMut(Rc<ApiObjects>) + 'static) {
    let (process, changed) = (process.clone(), process.stores[node].subscribe());
    process.clone().spawn(async move {
        loop {
            process.api.wait_while(&process.executor, &[Health::Refusing, Health::Hung]).await;
            let objects = process.objects(node);
            process.network_delay().await;
            if process.random.chance(process.fault_rates.get().stale_watch) {
                let lag = process.random.up_to(process.setup.timeout * 2);
                check::allow_delay_until(&process, process.now() + lag);
                process.executor.sleep(lag).await;
            }
            deliver(objects);
            process.executor.wait(&changed, Time::NEVER).await;
        }
    });
}

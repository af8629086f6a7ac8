//! Only the leader keeps a status up to date, so without one the last status would stay green.

use crate::{Operator, leader};
use kube::ResourceExt;
use kube::api::PostParams;
use sbd_api::SBDConfig;
use sbd_api::conditions::{self, ConditionUpdate, READY};
use sbd_service::ApiError;

/// Says in each SBDConfig that this replica cannot lead because of `error`. The next leader overwrites that.
pub async fn report_no_leader(operator: &Operator, error: &ApiError) {
    let message = format!(
        "no node can fail over, since no operator can write the Lease {}: {error}. Exempt the namespace {} from admission webhooks",
        leader::LEASE,
        operator.options.namespace
    );
    let verdict = ConditionUpdate::new(false, "NoLeader", message);
    let configs: Vec<_> = operator.cluster.borrow().valid_configs().map(|view| view.config.clone()).collect();
    for mut config in configs {
        let (generation, status) = (config.metadata.generation, config.status.get_or_insert_default());
        if conditions::find(&status.conditions, READY).is_some_and(|ready| ready.reason == verdict.reason) {
            continue;
        }
        conditions::set(&mut status.conditions, READY, verdict.clone(), generation, jiff::Timestamp::now());
        let (api, name) =
            (operator.api.namespaced::<SBDConfig>(&operator.options.namespace), config.name_any());
        if let Err(error) =
            operator.api.call(api.replace_status(&name, &PostParams::default(), &config)).await
        {
            operator.note_failure("config", &name, &error);
        }
    }
}

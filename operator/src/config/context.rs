//! What the SBDConfig controller shares with the other controllers.

use crate::cluster::Cache;
use crate::common::{ApiClient, Events, Leadership, NodeTimers, OwnPod};
use crate::options::Options;

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub events: &'a Events,
    pub options: &'a Options,
    pub own_pod: &'a OwnPod<'a>,
    pub timers: &'a NodeTimers,
}

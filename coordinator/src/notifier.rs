//! Wakes an agent's waiting call when the jobs that it should run have changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use kernelyard_model::Node;
use tokio::sync::watch;

use crate::{
    registry::{DesiredState, NodeRegistry},
    store::RunnableJob,
};

#[derive(Clone, Default)]
pub(crate) struct Notifier(Arc<Mutex<AgentChannels>>);

type AgentChannels = HashMap<String, watch::Sender<Arc<AgentState>>>;

#[derive(Default)]
pub(crate) struct AgentState {
    pub token: Option<String>,
    pub node: Arc<Node>,
    pub desired_state: DesiredState,
    pub prefetches: Vec<Arc<RunnableJob>>,
    /// The last journal entry that this state reflects.
    pub revision: i64,
}

impl Notifier {
    /// Subscribes to an agent's desired state. The channel closes when the agent is gone.
    pub(crate) fn watch(&self, agent: &str) -> Option<watch::Receiver<Arc<AgentState>>> {
        self.lock().get(agent).map(watch::Sender::subscribe)
    }

    pub(crate) fn line(&self, agent: &str) -> Option<Arc<AgentState>> {
        self.lock().get(agent).map(|line| line.borrow().clone())
    }

    /// Publishes the registry's changes, and wakes only the agents that they affect.
    pub(crate) fn tell(&self, registry: &mut NodeRegistry, revision: i64) {
        for agent in registry.take_unnotified() {
            let Some(member) = registry.agent(&agent) else {
                self.lock().remove(&agent);
                continue;
            };
            let desired_state = registry.desired_state_of(&agent).cloned().unwrap_or_default();
            let line = AgentState {
                token: member.token.clone(),
                node: member.node.clone(),
                desired_state,
                prefetches: registry.prefetches_of(&agent).cloned().collect(),
                revision,
            };
            self.lock().entry(agent).or_default().send_replace(line.into());
        }
    }

    fn lock(&self) -> MutexGuard<'_, AgentChannels> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

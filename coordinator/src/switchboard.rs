//! Each agent's orders as they were last committed, for its calls to wait on.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use kernelyard_matrix::Node;
use tokio::sync::watch;

use crate::roster::{Orders, Roster};

#[derive(Clone, Default)]
pub(crate) struct Switchboard(Arc<Mutex<Lines>>);

type Lines = HashMap<String, watch::Sender<Arc<Line>>>;

#[derive(Default)]
pub(crate) struct Line {
    pub token: Option<String>,
    pub node: Arc<Node>,
    pub orders: Orders,
    /// The journal's entry up to which it takes account of all.
    pub revision: i64,
}

impl Switchboard {
    /// It closes when the agent is gone.
    pub(crate) fn watch(&self, agent: &str) -> Option<watch::Receiver<Arc<Line>>> {
        self.lock().get(agent).map(watch::Sender::subscribe)
    }

    pub(crate) fn line(&self, agent: &str) -> Option<Arc<Line>> {
        self.lock().get(agent).map(|line| line.borrow().clone())
    }

    /// Wakes only those agents that something has happened to.
    pub(crate) fn tell(&self, roster: &mut Roster, revision: i64) {
        for agent in roster.take_untold() {
            let Some(member) = roster.agent(&agent) else {
                self.lock().remove(&agent);
                continue;
            };
            let orders = roster.orders_of(&agent).cloned().unwrap_or_default();
            let line =
                Line { token: member.token.clone(), node: member.node.clone(), orders, revision };
            self.lock().entry(agent).or_default().send_replace(line.into());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

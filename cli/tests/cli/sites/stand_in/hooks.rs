//! Delivering hooks: in order, once each, and with ten seconds for the answer.

use super::Shared;
use crate::sites::http;

#[derive(Clone)]
pub(in crate::sites) struct Hook {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

#[derive(Default)]
pub(super) struct Courier {
    sent: usize,
}

impl Shared {
    /// Sends those that are new.
    pub(super) fn deliver(&self) {
        let mut courier = self.courier.lock().unwrap();
        while self.send(courier.sent).is_some() {
            courier.sent += 1;
        }
    }

    pub(super) fn redeliver(&self) -> Vec<u16> {
        self.deliver();
        let courier = self.courier.lock().unwrap();
        (0..courier.sent).filter_map(|index| self.send(index)).collect()
    }

    /// The model stays unlocked meanwhile: the receiver may call back.
    fn send(&self, index: usize) -> Option<u16> {
        let model = self.model();
        let (url, hook) = (model.hook_url.clone()?, model.hooks.get(index)?.clone());
        drop(model);
        let headers = hook.headers.iter().map(|(name, value)| format!("-H{name}: {value}"));
        let options: Vec<_> = headers.chain(["-m10".to_owned()]).collect();
        let reply = http::call("POST", &url, &options, &hook.body);
        if reply.is_timeout {
            self.model().violations.push(format!("hook {index} was not answered in 10 s"));
        }
        Some(reply.status)
    }
}

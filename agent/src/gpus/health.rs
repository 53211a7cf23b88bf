//! The probe that a GPU must pass before and after a check uses it.

use std::{
    path::Path,
    process::{Output, Stdio},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kernelyard_matrix::{Gpu, Sickness, TOKEN_VARIABLE, Vendor};
use tokio::{process::Command, time::timeout};

use super::{PROBE_LIMIT, bounded, kfd, nvml, visibility};
use crate::{
    Options,
    family::{Family, MARK},
};

pub(crate) struct Probe {
    /// The operator's own.
    command: Option<Arc<[String]>>,
    limit: Duration,
}

impl Probe {
    pub(crate) fn new(options: &Options) -> Self {
        Self { command: options.probe.clone(), limit: options.probe_timeout.unwrap_or(PROBE_LIMIT) }
    }

    /// Those that fail. `tree` marks the probe's processes as the job's.
    pub(crate) async fn sick_among(&self, gpus: &[Gpu], tree: &Path) -> Vec<Sickness> {
        let probes = gpus.iter().map(|gpu| async {
            let reason = self.examine(gpu, tree).await.err()?;
            Some(Sickness { gpu: gpu.id.clone(), reason })
        });
        join_all(probes).await.into_iter().flatten().collect()
    }

    async fn examine(&self, gpu: &Gpu, tree: &Path) -> Result<(), String> {
        let own = gpu.clone();
        let ask_driver = move || match own.vendor {
            Vendor::Amd => kfd::examine(Path::new("/"), &own),
            _ => nvml::examine(&own),
        };
        bounded(self.limit, ask_driver).await?;
        let Some(words) = &self.command else { return Ok(()) };

        let (program, mark) = (&words[0], tree.join(gpu.key()));
        let mut command = Command::new(program);
        command.args(&words[1..]).env_remove(TOKEN_VARIABLE).env(MARK, &mark);
        for (name, value) in visibility(std::slice::from_ref(gpu), false) {
            command.env_remove(name).envs(value.map(|value| (name, value)));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let unable = |error| format!("cannot run `{program}`: {error}");
        let child = command.spawn().map_err(unable)?;
        let _family = Family::of(&child, &mark);
        let late =
            |_| format!("`{program}` did not end in {}", humantime::format_duration(self.limit));
        let Output { status, stdout, stderr } =
            timeout(self.limit, child.wait_with_output()).await.map_err(late)?.map_err(unable)?;
        if status.success() {
            return Ok(());
        }
        let words = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        Err(match words.trim().lines().last() {
            Some(line) => format!("`{program}` says: {line:.200}"),
            None => format!("`{program}` ended with {status}"),
        })
    }
}

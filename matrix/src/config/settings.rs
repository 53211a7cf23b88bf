//! The settings that `[[override]]` can change, how they are merged, and the steps that they
//! produce.

use std::time::Duration;

use indexmap::IndexMap;
use kernelyard_builds::BuildSystem;
use kernelyard_model::{Audit, AuditFinding, Axes, Check, Packages, Step, Template};

use super::AxisValues;
use crate::{Resources, Selector};

pub(crate) type Env = IndexMap<String, Template>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub components: Vec<String>,
    pub packages: Packages<Template>,
    pub generator: Option<Template>,
    pub preset: Option<Template>,
    pub audit: Option<Audit>,
    pub waived: Vec<AuditFinding>,
    pub env: Env,
    pub secrets: Vec<String>,
    pub needs: Resources,
    pub same_node: Option<bool>,
    pub through: Option<Check>,
    pub allow_failure: Option<String>,
    pub discover: CheckSettings,
    pub compile: CheckSettings,
    /// None unless `kernelyard.toml` has `[install]`.
    pub install: Option<CheckSettings>,
    pub artifacts: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CheckSettings {
    pub command: Option<Vec<Template>>,
    pub options: Vec<Template>,
    pub env: Env,
    pub timeout: Option<Duration>,
    pub artifacts: Vec<String>,
}

/// An entry of a list of checks, such as a `[[test]]`.
#[derive(Clone, Debug)]
pub(crate) struct ListedCheck {
    /// The parts of the entry's step that are the same in every cell.
    pub step: Step,
    pub when: Selector,
    pub gpus: Option<u32>,
    /// The values of other set-ups to run in, by axes such as `with.cmake`.
    pub with: AxisValues,
    pub settings: CheckSettings,
}

impl Settings {
    /// Merges `later` into these settings. Lists are appended, tables are merged, and `command` and
    /// all other values are replaced.
    pub(crate) fn merge(&mut self, later: &Self) {
        self.components.extend_from_slice(&later.components);
        self.packages.conda.extend_from_slice(&later.packages.conda);
        self.packages.pip.extend_from_slice(&later.packages.pip);
        self.packages.apt.extend_from_slice(&later.packages.apt);
        self.generator = later.generator.clone().or(self.generator.take());
        self.preset = later.preset.clone().or(self.preset.take());
        self.audit = later.audit.or(self.audit);
        self.waived.extend_from_slice(&later.waived);
        self.env.extend(later.env.clone());
        self.secrets.extend_from_slice(&later.secrets);
        self.needs.labels.extend_from_slice(&later.needs.labels);
        self.needs.cpus = later.needs.cpus.or(self.needs.cpus);
        self.needs.memory_bytes = later.needs.memory_bytes.or(self.needs.memory_bytes);
        self.same_node = later.same_node.or(self.same_node);
        self.through = later.through.or(self.through);
        self.allow_failure = later.allow_failure.clone().or(self.allow_failure.take());
        self.discover.merge(&later.discover);
        self.compile.merge(&later.compile);
        if let Some(install) = &later.install {
            self.install.get_or_insert_default().merge(install);
        }
        self.artifacts.extend_from_slice(&later.artifacts);
    }

    /// Returns every value in these settings that may contain variables.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let Packages { conda, pip, apt } = &self.packages;
        let names =
            [conda, pip, apt].into_iter().flatten().chain(&self.generator).chain(&self.preset);
        names
            .chain(self.env.values())
            .chain(self.discover.templates())
            .chain(self.compile.templates())
            .chain(self.install.iter().flat_map(CheckSettings::templates))
    }

    /// Returns what `generator` and `preset` add to the default `discover`.
    pub(crate) fn discover_options(&self, system: &dyn BuildSystem) -> Vec<Template> {
        system.discover_options(self.generator.clone(), self.preset.clone())
    }

    /// Names the programs that the build system will start.
    pub(crate) fn programs(&self, system: &dyn BuildSystem, axes: &Axes) -> Vec<String> {
        let CheckSettings { command, options, env, .. } = &self.discover;
        let chosen = self.discover_options(system);
        let arguments = chosen.iter().chain(command.iter().flatten()).chain(options);
        let variable = |name: &str| Some(env.get(name).or(self.env.get(name))?.text(axes));
        system.programs(arguments.map(|word| word.text(axes)).collect(), &variable)
    }
}

impl CheckSettings {
    fn merge(&mut self, later: &Self) {
        self.command = later.command.clone().or(self.command.take());
        self.options.extend_from_slice(&later.options);
        self.env.extend(later.env.clone());
        self.timeout = later.timeout.or(self.timeout);
        self.artifacts.extend_from_slice(&later.artifacts);
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.command.iter().flatten().chain(&self.options).chain(self.env.values())
    }

    pub(crate) fn is_skipped(&self) -> bool {
        self.command.as_ref().is_some_and(Vec::is_empty)
    }

    /// Completes `step` for a cell with these values. Returns None if an empty command skips the check.
    pub(crate) fn complete(&self, step: Step, axes: &Axes) -> Option<Step> {
        let fill = |list: &Vec<Template>| list.iter().map(|item| item.with_axes(axes)).collect();
        (!self.is_skipped()).then(|| Step {
            command: self.command.as_ref().map(fill),
            options: fill(&self.options),
            env: fill_env(&self.env, axes),
            timeout: self.timeout.unwrap_or(step.timeout),
            artifacts: self.artifacts.clone(),
            ..step
        })
    }
}

pub(crate) fn fill_env(env: &Env, axes: &Axes) -> Vec<(String, Template)> {
    env.iter().map(|(name, value)| (name.clone(), value.with_axes(axes))).collect()
}

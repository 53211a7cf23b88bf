//! A run's copy of `kernelyard.toml`, with the catalogue and nodes as they were when the run began.
//! Cells that the run adds later are planned from this copy, so their versions are pinned the same
//! way.

use itertools::Itertools;
use kernelyard_builds::build_system;
use kernelyard_model::{
    Axes, BadValue, Catalogue, Cell, Change, Family, Node, Version, axis, fingerprint,
    recipes::RECIPES,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Choice, Cover, LockFile, MatrixFile, Plan, PlanError, PlannedCell, Selector, Supply,
    Unavailable,
    expansion::{Expansion, two_setups},
    selectors::pattern::Pattern,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedFile {
    pub text: String,
    pub plan: Option<String>,
    pub selector: Selector,
    /// The catalogue, or the reason why it was unavailable.
    pub catalogue: Result<Catalogue, Unavailable>,
    pub nodes: Vec<Node>,
    /// None if the project has no lock file, or if the plan ignores it.
    #[serde(default)]
    pub lock: Option<LockFile>,
}

/// Plans cells from a parsed [`PinnedFile`].
#[derive(Clone)]
pub struct Planner<'a> {
    pub(super) file: MatrixFile,
    pub(super) choice: Choice,
    pub(super) supply: Supply<'a>,
}

/// Why a changed cell cannot be planned.
#[derive(Debug, thiserror::Error)]
pub enum CellError {
    #[error("there is no component `{0}`")]
    UnknownComponent(String),
    #[error("{}", .0.cause)]
    BadValue(#[from] BadValue),
    #[error("no source has {0} {1}")]
    NoRelease(String, String),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("{0}")]
    Excluded(String),
    #[error("cannot add CMake options, because the cell's `discover` does not run CMake")]
    NotCmake,
}

impl PinnedFile {
    pub fn planner(&self) -> Result<Planner<'_>, BadValue> {
        let file = MatrixFile::parse(&self.text).map_err(|problems| {
            BadValue::new(
                format!("cannot parse the run's kernelyard.toml: {}", problems[0]),
                "run it again",
            )
        })?;
        let choice =
            Choice { plan: self.plan.clone(), cover: None, selector: self.selector.clone() };
        Ok(Planner { file, choice, supply: self.supply() })
    }

    pub fn supply(&self) -> Supply<'_> {
        Supply::new(self.catalogue.as_ref(), &self.nodes).with_lock(self.lock.as_ref())
    }
}

impl Planner<'_> {
    /// Returns every cell that the plan could have chosen and that can run.
    pub fn whole(&self) -> Result<Plan, PlanError> {
        let choice = Choice { cover: Some(Cover::All), ..self.choice.clone() };
        Expansion::new(&self.file, &choice, &self.supply)?.plan()
    }

    /// Whether `--where` spells out this exact cell, rather than merely matching it.
    pub fn is_asked_for(&self, cell: &Cell) -> bool {
        self.choice.selector.spells(cell)
    }

    pub fn file(&self) -> &MatrixFile {
        &self.file
    }

    /// Returns the cells that the plan chooses.
    pub fn plan(&self) -> Result<Plan, PlanError> {
        self.file.expand(&self.choice, &self.supply)
    }

    /// Returns the cell with these values, if the plan could have chosen it.
    pub fn member(&self, axes: &Axes) -> Option<PlannedCell> {
        let choice = self.includes_alone();
        let expansion = Expansion::new(&self.file, &choice, &self.supply).ok()?;
        let include = expansion.include_of(axes);
        if include.is_none() && !self.is_in_product(&expansion, axes) {
            return None;
        }
        expansion.plan_cell(expansion.candidate(axes.clone(), include)?).ok()
    }

    /// Whether the plan has this cell through `[axes]`, and not only through an include.
    fn is_in_product(&self, expansion: &Expansion, axes: &Axes) -> bool {
        let is_declared = |(axis, values): (_, &Vec<_>)| {
            axes.get(axis).is_some_and(|value| values.contains(value))
        };
        expansion.name.is_none_or(|name| self.file.plans[name].cover != Cover::Tuples(0))
            && two_setups::split(axes).0.len() == self.file.axes.len()
            && self.file.axes.iter().all(is_declared)
    }

    /// Returns the `paths` of the plan and of each include through which the plan has this cell.
    /// Returns None if one of those has none, so that a gate always runs the cell.
    pub fn paths_of(&self, axes: &Axes) -> Option<Vec<Vec<String>>> {
        self.member(axes)?;
        let choice = self.includes_alone();
        let expansion = Expansion::new(&self.file, &choice, &self.supply).ok()?;
        let of_plan = expansion.name.and_then(|name| self.file.plans[name].paths.clone());
        let includes = expansion.includes_of(axes);
        let of_includes = includes.map(|include| include.paths.clone().or(of_plan.clone()));
        of_includes.chain(self.is_in_product(&expansion, axes).then(|| of_plan.clone())).collect()
    }

    /// Plans the closest equivalent of a cell from another `kernelyard.toml`, ignoring the axes and
    /// values that this one does not know.
    pub fn closest_cell(&self, axes: &Axes) -> Option<PlannedCell> {
        let firsts = self.file.axes.iter().map(|(axis, values)| (axis, &values[0]));
        let known = axes.iter().filter(|(axis, value)| {
            self.file.check_axis(axis).is_ok() && self.pin(axis, value).is_ok()
        });
        let axes = firsts.chain(known).map(|(axis, value)| (axis.clone(), value.clone())).collect();
        self.cell(&axes, &Change::default()).ok()
    }

    /// Returns a selection of only the includes, which is within the limits however large the
    /// matrix is.
    fn includes_alone(&self) -> Choice {
        Choice {
            cover: Some(Cover::Tuples(0)),
            plan: self.choice.plan.clone(),
            ..Choice::default()
        }
    }

    /// Returns every cell that the plan could have chosen. If there are too many to list, returns a
    /// sample large enough to contain every small combination of values.
    pub fn whole_or_sample(&self) -> Result<Vec<PlannedCell>, PlanError> {
        const SAMPLE: usize = 10_000;
        match self.whole() {
            Err(PlanError::TooLarge(_)) => {
                let choice = Choice { cover: Some(Cover::Tuples(1)), ..self.choice.clone() };
                Ok(Expansion::new(&self.file, &choice, &self.supply)?.sample(SAMPLE))
            }
            whole => Ok(whole?.cells),
        }
    }

    /// Returns the cell with these values after `change` is applied, or the reason why there is no
    /// such cell.
    pub fn cell(&self, axes: &Axes, change: &Change) -> Result<PlannedCell, CellError> {
        let mut file = self.file.clone();
        for name in &change.components {
            if !RECIPES.components.contains_key(name) {
                return Err(CellError::UnknownComponent(name.clone()));
            }
            file.base.components.push(name.clone());
        }
        let choice = self.includes_alone();
        let expansion = Expansion::new(&file, &choice, &self.supply)?;
        let mut changed = axes.clone();
        for (axis, wanted) in &change.axes {
            let now = file.resolve(changed.clone(), &self.supply).cell;
            changed.insert(axis.clone(), self.nearest(axis, wanted, &now)?);
        }
        let candidate = (file.resolve(changed, &self.supply), expansion.include_of(axes));
        let mut planned = expansion
            .plan_cell(candidate)
            .map_err(|exclusion| CellError::Excluded(exclusion.reason))?;

        let values = planned.cell.resolved.clone();
        planned.env.extend(
            change.env.iter().map(|(name, value)| (name.clone(), value.with_axes(&values))),
        );
        if !change.options.is_empty() {
            let mut steps = planned.steps.iter_mut();
            let discover = steps.find(|step| {
                step.check.configures() && build_system(file.build_system).role(step).is_own
            });
            let discover = discover.ok_or(CellError::NotCmake)?;
            discover.options.extend(change.options.iter().map(|option| option.with_axes(&values)));
        }
        let extras = Change { axes: Axes::new(), ..change.clone() };
        if extras != Change::default() {
            // Stored runs have ids that were made from this very JSON.
            let Change { axes, components, options, env } = extras;
            let key =
                json!({ "axes": axes, "components": components, "options": options, "env": env });
            planned.cell.id = planned.cell.id.variant(&fingerprint(&key));
        }
        Ok(planned)
    }

    /// Returns what `value` resolves to on `axis`, such as `3.28.4` for `3.28`.
    pub fn pin(&self, axis: &str, value: &str) -> Result<String, BadValue> {
        if self.file.definition(axis.trim_start_matches(axis::WITH), value).is_none() {
            self.file.validate(axis, value)?;
        }
        let axis = axis.trim_start_matches(axis::WITH);
        let axes = [(axis.to_owned(), value.to_owned())].into();
        Ok(self.file.resolve(axes, &self.supply).cell.resolved[axis].clone())
    }

    /// Returns the values of `axis` that name a release of `tool`, oldest first: all that any
    /// source or node has, and those that `kernelyard.toml` defines. For CMake, `tool` is empty,
    /// because its values are bare versions.
    pub fn releases(&self, axis: &str, tool: &str) -> Vec<(Version, String)> {
        let (axis, supply) =
            (axis.trim_start_matches(axis::WITH), self.supply.with_sources_of(&self.file));
        let listed = match axis {
            axis::CMAKE => supply.releases(axis),
            axis::PYTHON | axis::TORCH if self.file.is_built_in(axis) => {
                super::python::releases(axis)
            }
            _ => supply.releases(tool),
        };
        let family = tool.parse::<Family>().ok().filter(|_| axis == axis::TOOLKIT);
        let own = self.supply.nodes.iter().flat_map(|node| &node.toolkits);
        let own =
            own.filter(|toolkit| Some(toolkit.family) == family).map(|toolkit| &toolkit.version);
        let dash = if tool.is_empty() { "" } else { "-" };
        let supplied = listed.iter().chain(own);
        let supplied = supplied.map(|version| (version.clone(), format!("{tool}{dash}{version}")));

        let defined = self.file.defined(axis).filter_map(|value| {
            let (name, version) = Version::split(self.file.base(axis, value));
            Some((version.filter(|_| name == tool)?, value.to_owned()))
        });
        defined.chain(supplied).unique_by(|(version, _)| version.clone()).sorted().collect()
    }

    /// Returns `wanted` itself or, if it is a range, the newest release of the series in that range
    /// that is nearest to the cell's.
    fn nearest(&self, axis: &str, wanted: &str, cell: &Cell) -> Result<String, CellError> {
        if !wanted.contains(['<', '>']) {
            return self.pin(axis, wanted).map(|_| wanted.to_owned()).map_err(Into::into);
        }
        let range: Pattern = wanted.parse()?;
        let (tool, now) = Version::split(cell.resolved.get(axis).map_or("", String::as_str));
        let mut within =
            self.releases(axis, range.name().unwrap_or(if now.is_some() { tool } else { "" }));
        within.retain(|(_, value)| range.describes(value, self.file.base(axis, value)));
        let is_upward =
            |version: &Version| now.as_ref().map_or(wanted.contains('>'), |now| version > now);
        let nearest = within.iter().find(|(version, _)| is_upward(version)).or(within.last());
        let (nearest, _) =
            nearest.ok_or_else(|| CellError::NoRelease(axis.into(), wanted.into()))?;
        let series = nearest.truncated(2);
        let newest = within.iter().rfind(|(version, _)| version.is_within(&series));
        Ok(newest.map(|(_, value)| value.clone()).unwrap_or_default())
    }
}

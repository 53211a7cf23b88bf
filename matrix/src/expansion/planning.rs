//! Works out everything needed to run one cell, or the reason why the cell is excluded.

use itertools::Itertools;
use kernelyard_builds::build_system;
use kernelyard_model::{
    Axes, Cell, Check, Cmake, Compiler, GpuNeed, Os, Packages, Setup, Trust, Vendor, axis,
};
use kernelyard_reports::Exclusion;

use crate::{
    Needs, PlanError, PlannedCell, Selector,
    config::{
        Include,
        settings::{Settings, fill_env},
    },
    expansion::{
        Candidate, Expansion,
        region::{Product, Region},
        resolution::{Resolved, sources_of},
        steps::Listing,
        supply::Obstacle,
    },
};

impl Expansion<'_> {
    pub(crate) fn plan_cell(&self, candidate: Candidate) -> Result<PlannedCell, Box<Exclusion>> {
        match self.plan_possible_cell(candidate)? {
            PlannedCell { cell, unsupplied: Some(reason), .. } => {
                Err(Exclusion { cell, reason }.into())
            }
            planned => Ok(planned),
        }
    }

    /// Unlike [`Self::plan_cell`], this keeps a cell that no source supplies.
    pub(crate) fn plan_possible_cell(
        &self,
        (resolved, include): Candidate,
    ) -> Result<PlannedCell, Box<Exclusion>> {
        let (Product { file, supply }, planned) =
            (self.product, self.plan_resolved(resolved, include)?);
        let has_node = |planned: &PlannedCell| {
            let needs = Needs { trust: Trust::Trusted, ..planned.needs.clone() };
            supply.nodes.iter().any(|node| needs.unmet_by(node).is_none())
        };
        if supply.platforms().count() == 1 || has_node(&planned) {
            return Ok(planned);
        }
        // The labels or toolkit that the cell needs may exist only on nodes of another platform.
        let mut others = supply.platforms().flat_map(|platform| {
            self.plan_resolved(
                file.resolve_on(Some(platform), planned.cell.axes.clone(), &supply),
                include,
            )
        });
        Ok(others.find(has_node).unwrap_or_else(|| planned.clone()))
    }

    fn plan_resolved(
        &self,
        resolved: Resolved,
        include: Option<&Include>,
    ) -> Result<PlannedCell, Box<Exclusion>> {
        if resolved.cell.axes.keys().any(|axis| axis.starts_with(axis::WITH)) {
            return self.plan_in_two_setups(resolved, include);
        }
        let cell = resolved.cell.clone();
        self.plan_setup(resolved, include, Listing { built: &cell, with: &Axes::new() })
    }

    /// Plans the steps that `listing` chooses in one set-up.
    pub(super) fn plan_setup(
        &self,
        resolved: Resolved,
        include: Option<&Include>,
        listing: Listing,
    ) -> Result<PlannedCell, Box<Exclusion>> {
        let Product { file, supply } = self.product;
        let (system, mut settings) =
            (build_system(file.build_system), self.settings_of(&resolved.cell, include));
        let steps = self.steps(&resolved, &settings, listing);
        if self.is_sanitized(&resolved, &settings, listing.built) {
            settings.components.push("sanitizer".to_owned());
        }
        let mut rules =
            file.excludes.iter().filter(|_| include.is_none() && *listing.built == resolved.cell);
        let reason =
            (rules.find(|rule| rule.when.matches(&resolved.cell)).map(|rule| &rule.reason))
                .or_else(|| resolved.contradictions().map(|(_, reason)| reason).next())
                .cloned()
                .or_else(|| steps.is_empty().then(|| "every check is skipped".to_owned()));
        if let Some(reason) = reason {
            return Err(Exclusion { cell: resolved.cell, reason }.into());
        }
        let absence = resolved.absences().map(|(_, reason)| reason.clone()).next();
        let unsupplied = absence.or_else(|| supply.lack(&resolved.setup, &settings));
        let mut gpus = self.gpus_of(&resolved);
        let mut variables = settings
            .env
            .keys()
            .chain(steps.iter().flat_map(|step| &step.env).map(|(name, _)| name));
        if let Some(need) = &mut gpus {
            need.code.is_overridden = variables.any(|name| name == "HSA_OVERRIDE_GFX_VERSION");
        }
        let takes_any_gpu =
            resolved.takes_any_gpu && self.gpus_named(&resolved.cell).any(|count| count != Some(0));

        let Resolved { cell, mut setup, obstacles, .. } = resolved;

        setup.components =
            setup.components_among(&settings.components).into_iter().cloned().collect();
        let Packages { conda, pip, apt } = settings.packages.with_axes(&cell.resolved);
        setup.packages.conda.extend(conda);
        setup.packages.pip.extend(pip);
        setup.packages.apt = apt;
        if steps.iter().any(|step| system.role(step).is_own) {
            setup.programs = settings.programs(system, &cell.resolved);
        }
        setup.sources =
            file.sources.iter().filter(|source| may_use(&setup, &source.tool)).cloned().collect();
        setup.locked = supply.lock.map(|lock| lock.packages_for(&setup)).unwrap_or_default();
        let count = steps.iter().map(|step| step.gpus).max().unwrap_or(0);
        Ok(PlannedCell {
            needs: self.needs(
                &setup,
                &settings,
                gpus.filter(|_| count > 0).map(|need| GpuNeed { count, ..need }),
            ),
            env: fill_env(&settings.env, &cell.resolved),
            secrets: settings.secrets.into_iter().sorted().dedup().collect(),
            allow_failure: settings.allow_failure,
            unpinned: obstacles.into_iter().find_map(|(_, obstacle)| match obstacle {
                Obstacle::Unpinned(reason) => Some(reason),
                Obstacle::Impossible(_) | Obstacle::Absent(_) => None,
            }),
            unsupplied,
            has_had_gpu: false,
            takes_any_gpu,
            cell,
            setup,
            steps,
            with: None,
            base: None,
        })
    }

    /// Returns the cells of the product in which every check is skipped.
    pub(crate) fn idle(&self) -> Result<Region, PlanError> {
        let file = self.product.file;
        let all = || file.overrides.iter().map(|(_, settings)| settings).chain([&file.base]);
        let mut through =
            all().filter_map(|settings| settings.through).chain(self.settings.through);
        if !all().any(|settings| settings.discover.is_skipped())
            || through.all(|last| last.includes(Check::Compile))
                && !all().any(|settings| settings.compile.is_skipped())
        {
            return Ok(Region(Vec::new()));
        }
        let deciding = file.overrides.iter().filter(|(_, settings)| {
            settings.through.is_some()
                || settings.discover.command.is_some()
                || settings.compile.command.is_some()
        });
        let selectors = deciding
            .map(|(when, _)| when)
            .chain(file.listed_checks.iter().map(|check| &check.when));
        let scope = selectors.flat_map(Selector::axes).flat_map(sources_of).unique().collect_vec();
        self.product.region(&scope, |resolved| {
            let listing = Listing { built: &resolved.cell, with: &Axes::new() };
            self.steps(resolved, &self.settings_of(&resolved.cell, None), listing).is_empty()
        })
    }

    pub(super) fn settings_of(&self, cell: &Cell, include: Option<&Include>) -> Settings {
        let (file, cap) = (self.product.file, self.settings.through);
        // A plan's `through` replaces the top-level one, and caps any that overrides or includes
        // set.
        let mut settings = Settings { through: cap.or(file.base.through), ..file.base.clone() };
        for (_, later) in file.overrides.iter().filter(|(when, _)| when.matches(cell)) {
            settings.merge(later);
        }
        let own = include.and_then(|include| include.through).or(settings.through);
        Settings {
            through: own.into_iter().chain(cap).min_by_key(|check| check.depth()),
            ..settings
        }
    }

    /// Returns the GPUs that the cell's tests and benches need, if any.
    pub(super) fn gpus_of(&self, resolved: &Resolved) -> Option<GpuNeed> {
        let need = resolved.gpus.clone();
        if resolved.takes_any_gpu {
            let is_optional = !self.gpus_named(&resolved.cell).any(|count| count > Some(0));
            let vendor =
                self.product.supply.usual_vendor().or((!is_optional).then_some(Vendor::Nvidia))?;
            return Some(GpuNeed { vendor, is_optional, ..need });
        }
        (need.vendor != Vendor::Cpu).then_some(need)
    }

    /// Returns the `gpus` setting of each of the cell's tests and benches.
    fn gpus_named(&self, cell: &Cell) -> impl Iterator<Item = Option<u32>> {
        let entries = self.product.file.listed_checks.iter();
        entries
            .filter(|entry| {
                entry.when.matches(cell) && (!entry.step.check.is_build() || entry.gpus.is_some())
            })
            .map(|entry| entry.gpus)
    }

    fn needs(&self, setup: &Setup, settings: &Settings, gpus: Option<GpuNeed>) -> Needs {
        let is_bound = |toolkit: &&_| self.product.supply.is_bound_to_nodes(setup, toolkit);
        let toolkits = setup.toolkits.iter().filter(is_bound).cloned().collect_vec();
        Needs {
            node: None,
            platform: Some(setup.platform),
            trust: setup.trust(),
            resources: settings.needs.clone(),
            same_node: settings.same_node.unwrap_or(false),
            os: setup.os.clone(),
            uses_node_files: setup.uses_node_files(),
            // A module or a package may bring a CMake, which only the agent will see.
            system_cmake: (&setup.os, &setup.cmake) == (&Os::Host, &Cmake::System)
                && setup.needs_cmake()
                && !setup.is_provided(axis::CMAKE)
                && !setup.brings_programs(),
            components: toolkits.iter().flat_map(|own| setup.components_of(own.family)).collect(),
            toolkits,
            nvhpc: match &setup.compiler {
                Compiler::Nvhpc(release)
                    if setup.os == Os::Host && !setup.is_provided(axis::COMPILER) =>
                {
                    Some(release.clone())
                }
                _ => None,
            },
            sources: self.product.supply.agents_sources(setup),
            gpus,
        }
    }
}

/// Whether an agent may install `tool` for `setup`.
fn may_use(setup: &Setup, tool: &str) -> bool {
    setup.tools().any(|(own, _)| own == tool)
        || setup.programs.iter().any(|program| program == tool)
        || tool == "gcc" && setup.compiler == Compiler::Auto
}

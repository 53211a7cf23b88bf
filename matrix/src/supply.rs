//! What can be had, from the catalogue or from the nodes, and the pinning of a cell against it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Arch, Axes, Cell, Cmake, Compiler, Family, GpuNeed, Node, Setup, Toolkit, Vendor, Version,
    axis::{self, ANY, AUTO},
    spelling::words,
};

words! {
    /// Something that kernelyard can install.
    pub enum Tool { Cmake, Cuda, Pocl, Gcc }
}

impl Tool {
    /// How many numbers name one release exactly.
    pub fn precision(self) -> usize {
        match self {
            Self::Cmake | Self::Gcc => 3,
            Self::Cuda | Self::Pocl => 2,
        }
    }
}

impl Family {
    /// The tool that supplies this family, if it can be installed.
    pub fn tool(self) -> Option<Tool> {
        match self {
            Self::Cuda => Some(Tool::Cuda),
            Self::Pocl => Some(Tool::Pocl),
            Self::Rocm | Self::Oneapi | Self::System => None,
        }
    }
}

/// The versions that can be installed, oldest first.
pub type Catalogue = BTreeMap<Tool, Vec<Version>>;

/// Every component, with the family of toolkits that has it.
pub type Components = BTreeMap<String, Family>;

#[derive(Clone, Copy)]
pub struct Supply<'a> {
    /// The catalogue, or why it could not be had.
    pub catalogue: Result<&'a Catalogue, &'a str>,
    pub nodes: &'a [Node],
    pub components: &'a Components,
}

#[derive(Clone, Debug)]
pub(crate) enum Obstacle {
    /// It cannot exist, or no source supplies it.
    Absent(String),
    /// Only the catalogue could tell, and that is out of reach.
    Unpinned(String),
}

/// A cell whose values have been defaulted and pinned, as far as they could be.
pub(crate) struct Resolved {
    pub cell: Cell,
    /// Without components, which depend on overrides that select on the resolved values.
    pub setup: Setup,
    pub gpus: GpuNeed,
    pub obstacle: Option<Obstacle>,
}

impl Supply<'_> {
    /// Whether pinning `value` takes the catalogue, and if so for which tool and series.
    pub(crate) fn wanted(&self, axis: &str, value: &str) -> Option<(Tool, Option<Version>)> {
        match axis {
            axis::CMAKE => match value.parse().ok()? {
                Cmake::System => None,
                Cmake::Latest => Some((Tool::Cmake, None)),
                Cmake::Version(series) => Some((Tool::Cmake, Some(series))),
            },
            axis::TOOLKIT => {
                let toolkit: Toolkit = value.parse().ok()?;
                let on_a_node = self.nodes.iter().any(|node| node.toolkit(&toolkit, &[]).is_some());
                (!on_a_node).then_some((toolkit.family.tool()?, Some(toolkit.version?)))
            }
            axis::COMPILER => match value.parse().ok()? {
                Compiler::Gcc(series) => Some((Tool::Gcc, Some(series))),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether the catalogue is known to hold exactly this release.
    pub(crate) fn lists(&self, tool: Tool, release: &Version) -> bool {
        self.catalogue.is_ok_and(|all| all.get(&tool).is_some_and(|known| known.contains(release)))
    }

    /// Whether only nodes that have the toolkit already can build with it.
    pub(crate) fn is_bound_to_nodes(&self, setup: &Setup) -> bool {
        let Setup { toolkit, components, .. } = setup;
        match (toolkit.family.tool(), &toolkit.version) {
            (Some(tool), Some(release)) => {
                !self.lists(tool, release)
                    && self.nodes.iter().any(|node| node.toolkit(toolkit, components).is_some())
            }
            _ => toolkit.family != Family::System,
        }
    }

    /// `axes` comes from a file, so each value is known to be well formed.
    pub(crate) fn resolve(&self, axes: Axes) -> Resolved {
        let spelt = |axis, default| axes.get(axis).map_or(default, String::as_str);
        let mut obstacles = Vec::new();
        let mut pin = |axis, default| {
            let value = spelt(axis, default);
            self.pin(axis, value).unwrap_or_else(|obstacle| {
                obstacles.push(obstacle);
                value.to_owned()
            })
        };
        let (os, cmake) = (pin(axis::OS, "host"), pin(axis::CMAKE, "system"));
        let (toolkits, compiler) = (pin(axis::TOOLKIT, "system"), pin(axis::COMPILER, AUTO));
        let layout = pin(axis::LAYOUT, "standard");

        // In `a+b`, it is `b` that drives the hardware.
        let toolkit: Toolkit = valid(toolkits.rsplit('+').next().unwrap_or_default());
        let vendor = match axes.get(axis::VENDOR) {
            Some(vendor) => valid(vendor),
            None => toolkit.family.vendor().unwrap_or(Vendor::Cpu),
        };
        let (gpu, driver) = (spelt(axis::GPU, ANY), spelt(axis::DRIVER, ANY));
        let mut gpus = GpuNeed {
            vendor,
            count: 0,
            arch: None,
            model: (gpu != ANY).then(|| gpu.to_owned()),
            driver: driver.parse().ok(),
        };
        gpus.arch = spelt(axis::ARCH, AUTO).parse().ok().or_else(|| self.usual_arch(&gpus));

        let impossible = impossible(&toolkit, &gpus).map(Obstacle::Absent);
        let obstacle = impossible
            .into_iter()
            .chain(obstacles)
            .min_by_key(|obstacle| matches!(obstacle, Obstacle::Unpinned(_)));
        let setup = Setup {
            cmake: valid(&cmake),
            toolkit,
            components: Vec::new(),
            compiler: valid(&compiler),
            vendor,
            arch: gpus.arch.clone(),
        };
        let arch = setup.arch.as_ref().map_or_else(|| "none".to_owned(), Arch::to_string);
        let values = [
            os,
            cmake,
            toolkits,
            vendor.to_string(),
            compiler,
            layout,
            arch,
            gpu.into(),
            driver.into(),
        ];
        let mut resolved = axes.clone();
        resolved.extend(axis::BUILT_IN.map(str::to_owned).into_iter().zip(values));
        Resolved { cell: Cell::new(axes, resolved), setup, gpus, obstacle }
    }

    fn pin(&self, axis: &str, value: &str) -> Result<String, Obstacle> {
        let (name, _) = Version::split(value);
        if let Some((tool, series)) = self.wanted(axis, value) {
            let release = self.newest(tool, series)?;
            return Ok(if tool == Tool::Cmake {
                release.to_string()
            } else {
                format!("{name}-{release}")
            });
        }
        let supplied = match axis {
            axis::OS if value != "host" => "`host`",
            axis::LAYOUT if value != "standard" => "`standard`",
            axis::COMPILER if name == "clang" => "gcc and the node's own compiler",
            axis::TOOLKIT if name == "oneapi" || value.contains('+') => "CUDA, ROCm or PoCL",
            axis::TOOLKIT => {
                return Ok(self.own_toolkit(value).unwrap_or_else(|| value.to_owned()));
            }
            _ => return Ok(value.to_owned()),
        };
        Err(Obstacle::Absent(format!("kernelyard cannot supply {axis} `{value}`, only {supplied}")))
    }

    /// The newest toolkit on any node that `value` stands for.
    fn own_toolkit(&self, value: &str) -> Option<String> {
        let wanted: Toolkit = value.parse().ok()?;
        let own = self.nodes.iter().filter_map(|node| node.toolkit(&wanted, &[]));
        own.max_by_key(|own| &own.version).map(ToString::to_string)
    }

    fn newest(&self, tool: Tool, series: Option<Version>) -> Result<Version, Obstacle> {
        let known = match (self.catalogue, &series) {
            (Ok(catalogue), _) => catalogue.get(&tool).map_or(&[][..], Vec::as_slice),
            (Err(_), Some(exact)) if exact.parts() == tool.precision() => return Ok(exact.clone()),
            (Err(why), _) => return Err(Obstacle::Unpinned(why.to_owned())),
        };
        let Some(series) = series else {
            let none = || Obstacle::Absent(format!("no source has {tool}"));
            return known.last().cloned().ok_or_else(none);
        };
        known.iter().rfind(|release| release.is_within(&series)).cloned().ok_or_else(|| {
            let older = known.iter().rfind(|&release| *release < series);
            let newer = known.iter().find(|&release| *release > series);
            let nearest = older.into_iter().chain(newer).join(" and ");
            Obstacle::Absent(format!("no source has {tool} {series} (nearest: {nearest})"))
        })
    }

    /// The commonest architecture among the fleet's fitting GPUs, else the vendor's default.
    fn usual_arch(&self, need: &GpuNeed) -> Option<Arch> {
        let gpus = self.nodes.iter().flat_map(|node| need.among(&node.gpus));
        let counts = gpus.filter_map(|gpu| gpu.arch.as_ref()).counts();
        let commonest = counts.into_iter().max_by_key(|&(arch, count)| (count, arch));
        commonest.map(|(arch, _)| arch.clone()).or_else(|| Arch::default_for(need.vendor))
    }
}

fn impossible(toolkit: &Toolkit, gpus: &GpuNeed) -> Option<String> {
    let vendor = gpus.vendor;
    if toolkit.family.vendor().is_some_and(|own| own != vendor) {
        return Some(format!("{} does not run on vendor {vendor}", toolkit.family));
    }
    if vendor == Vendor::Cpu && (gpus.model.is_some() || gpus.driver.is_some()) {
        return Some("vendor cpu has no `gpu` or `driver`".to_owned());
    }
    let foreign = gpus.arch.as_ref().filter(|arch| arch.vendor() != vendor)?;
    Some(format!("{foreign} is not an architecture of vendor {vendor}"))
}

fn valid<T: std::str::FromStr<Err: std::fmt::Debug>>(value: &str) -> T {
    value.parse().expect("axis values are validated when the file is read")
}

//! Resolves a cell's values into its set-up, by applying defaults and definitions and pinning
//! versions.

use itertools::Itertools;
use kernelyard_model::{
    ArchChoice, Axes, Cell, Cmake, Compiler, CudaCompiler, Family, GpuNeed, Layout, Os, Packages,
    Platform, Provision, Setup, Source, SourceKind, Targets, Toolkit, Vendor, Version,
    axis::{
        self, ANY, ARCH, AUTO, CMAKE, COMPILER, CUDA_COMPILER, DRIVER, GPU, LAYOUT, OS, PLATFORM,
        PYTHON, TOOLKIT, TORCH, VENDOR,
    },
};

use crate::{
    MatrixFile, Supply,
    config::Definition,
    expansion::{
        python,
        releases::{Request, Wanted},
        supply::{Obstacle, unknown_os},
    },
};

/// The axes that decide whether one kind of obstacle arises. No other axis may affect the obstacle,
/// because covering plans find the legal cells by varying only these axes.
pub(crate) type Scope = &'static [&'static str];

const OF_CMAKE: Scope = &[PLATFORM, CMAKE];
const OF_TARGETS: Scope = &[PLATFORM, CMAKE, ARCH];
pub(crate) const OF_COMPILER: Scope = &[PLATFORM, OS, LAYOUT, TOOLKIT, CUDA_COMPILER, COMPILER];
const OF_TOOLKIT: Scope = &[PLATFORM, OS, LAYOUT, TOOLKIT];
/// On a fleet with several platforms, these axes decide the platform of a cell that names none.
pub(crate) const OF_PLATFORM: Scope = &[TOOLKIT, VENDOR, DRIVER, GPU, ARCH];
const OF_ARCH: Scope = &[TOOLKIT, VENDOR, ARCH];
const OF_DEVICE: Scope = &[TOOLKIT, VENDOR, DRIVER, GPU];
const OF_PYTHON: Scope = &[PYTHON];
const OF_TORCH: Scope = &[PLATFORM, OS, LAYOUT, TOOLKIT, PYTHON, TORCH];
pub(crate) const SCOPES: [Scope; 8] =
    [OF_ARCH, OF_DEVICE, OF_TOOLKIT, OF_CMAKE, OF_TARGETS, OF_COMPILER, OF_PYTHON, OF_TORCH];

/// Returns the axes that the resolved value of `axis` depends on.
pub(crate) fn sources_of(axis: &str) -> Vec<&str> {
    match axis {
        TOOLKIT => OF_TOOLKIT.to_vec(),
        OS | COMPILER => OF_COMPILER.to_vec(),
        VENDOR => vec![TOOLKIT, VENDOR],
        ARCH => vec![PLATFORM, OS, LAYOUT, TOOLKIT, VENDOR, DRIVER, GPU, ARCH],
        CMAKE => OF_CMAKE.to_vec(),
        TORCH => OF_TORCH.to_vec(),
        _ => vec![axis],
    }
}

/// A cell whose values have been defaulted and pinned as far as possible.
pub(crate) struct Resolved {
    pub cell: Cell,
    /// The set-up without the parts that overrides can change, because overrides select on the
    /// resolved values.
    pub setup: Setup,
    pub gpus: GpuNeed,
    /// Whether `kernelyard.toml` specifies neither a toolkit nor a vendor.
    pub takes_any_gpu: bool,
    pub obstacles: Vec<(Scope, Obstacle)>,
}

impl Resolved {
    /// Returns the reasons why the cell cannot exist.
    pub(crate) fn contradictions(&self) -> impl Iterator<Item = (Scope, &String)> {
        self.obstacles.iter().filter_map(|(scope, obstacle)| match obstacle {
            Obstacle::Impossible(reason) => Some((*scope, reason)),
            Obstacle::Absent(_) | Obstacle::Unpinned(_) => None,
        })
    }

    /// Returns a reason for each part of the cell that no source supplies.
    pub(crate) fn absences(&self) -> impl Iterator<Item = (Scope, &String)> {
        self.obstacles.iter().filter_map(|(scope, obstacle)| match obstacle {
            Obstacle::Absent(reason) => Some((*scope, reason)),
            Obstacle::Impossible(_) | Obstacle::Unpinned(_) => None,
        })
    }
}

struct Resolution<'a> {
    file: &'a MatrixFile,
    supply: Supply<'a>,
    axes: &'a Axes,
    obstacles: Vec<(Scope, Obstacle)>,
}

impl MatrixFile {
    /// Every value in `axes` must be well formed, as this file's own values are.
    pub(crate) fn resolve(&self, axes: Axes, supply: &Supply) -> Resolved {
        self.resolve_on(None, axes, supply)
    }

    /// Like [`Self::resolve`], but uses `platform` if the cell names no platform.
    pub(crate) fn resolve_on(
        &self,
        platform: Option<Platform>,
        axes: Axes,
        supply: &Supply,
    ) -> Resolved {
        let supply = supply.with_sources_of(self);
        let mut work = Resolution { file: self, supply, axes: &axes, obstacles: Vec::new() };
        let named = work.named_toolkits();
        let mut gpus = work.hardware(&named);
        let takes_any_gpu = named.is_empty()
            && !axes.contains_key(VENDOR)
            && work.definition(TOOLKIT).is_none_or(|definition| definition.vendor.is_none());
        let spelt = self.is_built_in(PLATFORM).then(|| work.base(PLATFORM).parse().ok()).flatten();
        let platform = spelt.or(platform).unwrap_or_else(|| {
            let vendor = supply.usual_vendor().filter(|_| takes_any_gpu).unwrap_or(gpus.vendor);
            supply.platform_for(&GpuNeed { vendor, ..gpus.clone() })
        });
        work.supply = supply.on(platform);
        let (mut os, layout) = (work.os(), work.layout(&named));
        let (named_os, cuda_compiler) = (os.clone(), work.cuda_compiler(&named));
        let (toolkits, source) = work.toolkits(&named, &mut os, layout);
        let cmake = work.cmake();
        work.check_targets(&cmake);
        let compiler = work.compiler(cuda_compiler, &mut os, source);
        let arch_choice = match axes.contains_key(ARCH) {
            true if work.base(ARCH) == AUTO => ArchChoice::Auto,
            true => ArchChoice::Named,
            false => ArchChoice::Project,
        };
        let (packages, torch) = work.python(toolkits.last()).unwrap_or_default();
        let setup = Setup {
            build_system: self.build_system,
            packages,
            platform,
            arch: work.choose_arch(&mut gpus, toolkits.last(), arch_choice),
            arch_choice,
            toolkits,
            cmake,
            compiler,
            cuda_compiler,
            vendor: gpus.vendor,
            provisions: work.provisions(),
            os,
            layout,
            ..Setup::default()
        };

        let mut resolved = axes.clone();
        for axis in self.built_in_axes() {
            let value = match (axis, work.definition(axis)) {
                (CUDA_COMPILER, _) if !self.names_cuda_compiler && !axes.contains_key(axis) => {
                    continue;
                }
                (TORCH, _) if !axes.contains_key(axis) => continue,
                (TORCH, _) => torch.as_ref().map(Version::to_string),
                (OS, _)
                    if let Os::Image(name) = &setup.os
                        && (setup.os != named_os || work.image(TOOLKIT).is_some()) =>
                {
                    Some(name.clone())
                }
                (_, Some(Definition { base: None, .. })) => axes.get(axis).cloned(),
                (PLATFORM, _) => Some(platform.to_string()),
                (CMAKE, _) => Some(setup.cmake.to_string()),
                (TOOLKIT, _) if !setup.toolkits.is_empty() => Some(setup.toolkits.iter().join("+")),
                (VENDOR, _) => Some(setup.vendor.to_string()),
                (COMPILER, _) if setup.compiler != Compiler::Auto => {
                    Some(setup.compiler.to_string())
                }
                (ARCH, _) => {
                    Some(setup.arch.as_ref().map_or("none".to_owned(), Targets::to_string))
                }
                _ => None,
            };
            resolved.insert(axis.to_owned(), value.unwrap_or_else(|| work.base(axis).to_owned()));
        }
        let obstacles = work.obstacles;
        Resolved { cell: Cell::new(axes, resolved), setup, gpus, takes_any_gpu, obstacles }
    }

    /// Returns the built-in value that `value` counts as.
    pub(crate) fn base<'a>(&'a self, axis: &str, value: &'a str) -> &'a str {
        match self.definition(axis, value) {
            Some(Definition { base: Some(base), .. }) => base,
            Some(_) if axis == COMPILER => "system",
            Some(_) => axis::default(axis).unwrap_or(value),
            None => value,
        }
    }
}

const VALIDATED: &str = "axis values are validated when the file is read";

impl<'a> Resolution<'a> {
    fn definition(&self, axis: &str) -> Option<&'a Definition> {
        self.file.definition(axis, self.axes.get(axis)?)
    }

    fn base(&self, axis: &str) -> &'a str {
        let spelt = self.axes.get(axis).map(|value| self.file.base(axis, value));
        spelt.or(axis::default(axis)).unwrap_or_default()
    }

    fn image(&self, axis: &str) -> Option<&'a String> {
        self.definition(axis)?.image.as_ref()
    }

    fn is_provided(&self, axis: &str) -> bool {
        self.definition(axis).is_some_and(|definition| definition.provides)
    }

    fn provisions(&self) -> Vec<Provision> {
        let provided = self.axes.keys().filter_map(|axis| {
            let Definition { path, modules, provides, .. } = self.definition(axis)?;
            let path = path.clone().filter(|_| axis != OS);
            provides.then(|| Provision { axis: axis.clone(), path, modules: modules.clone() })
        });
        provided.collect()
    }

    fn refuse(&mut self, scope: Scope, reason: String) {
        self.obstacles.push((scope, Obstacle::Impossible(reason)));
    }

    fn note<T>(&mut self, scope: Scope, pinned: Result<T, Obstacle>) -> Option<T> {
        pinned.map_err(|obstacle| self.obstacles.push((scope, obstacle))).ok()
    }

    fn os(&mut self) -> Os {
        let path = self.definition(OS).and_then(|definition| definition.path.clone());
        let own = match (self.image(OS), path, self.base(OS)) {
            (Some(image), ..) => Ok(Os::Image(image.clone())),
            (None, Some(path), _) => Ok(Os::Root(path)),
            (None, None, "host") => Ok(Os::Host),
            (None, None, name) => Some(Os::BuiltIn(name.to_owned()))
                .filter(|os| os.release().is_some())
                .ok_or_else(|| unknown_os(name)),
        };
        let own = self.note(OF_TOOLKIT, own).unwrap_or_default();
        let Some(image) = self.image(TOOLKIT).cloned().map(Os::Image) else { return own };
        if own != Os::Host && own != image {
            let toolkit = &self.axes[TOOLKIT];
            let reason = format!("{toolkit} comes in its own image, so its `os` must be `host`");
            self.refuse(OF_TOOLKIT, reason);
        }
        image
    }

    fn layout(&mut self, toolkits: &[Toolkit]) -> Layout {
        let layout = self.base(LAYOUT).parse().expect(VALIDATED);
        let has_it = |toolkit: &Toolkit| toolkit.family.kit().layouts.contains(&layout);
        if layout != Layout::Standard && (self.is_provided(TOOLKIT) || !toolkits.iter().any(has_it))
        {
            let toolkit = self.axes.get(TOOLKIT).map_or("system", String::as_str);
            self.refuse(OF_TOOLKIT, format!("{toolkit} supports only the `standard` layout"));
        }
        layout
    }

    /// Returns the toolkits that the cell names. One such as `cuda-newest` has no version yet.
    fn named_toolkits(&self) -> Vec<Toolkit> {
        let toolkit = |(name, wanted): (&str, Wanted)| {
            Some(Toolkit { family: name.parse().ok()?, version: wanted.series().cloned() })
        };
        self.base(TOOLKIT).split('+').map(Wanted::split).filter_map(toolkit).collect()
    }

    /// Pins the toolkits, and returns them with the source of the last. A toolkit that comes in an
    /// image replaces `os`.
    fn toolkits(
        &mut self,
        named: &[Toolkit],
        os: &mut Os,
        layout: Layout,
    ) -> (Vec<Toolkit>, Option<&'a Source>) {
        let (mut toolkits, mut source) = (named.to_vec(), None);
        if self.is_provided(TOOLKIT) {
            return (toolkits, source);
        }
        for (toolkit, (tool, wanted)) in
            toolkits.iter_mut().zip(self.base(TOOLKIT).split('+').map(Wanted::split))
        {
            let family: Family = toolkit.family;
            let request =
                Request { tool, wanted: &wanted, os, layout: family.layout(layout), beside: None };
            let pinned = self.supply.toolkit(family, request);
            let Some(pin) = self.note(OF_TOOLKIT, pinned) else { continue };
            if let Some(image) = pin.image() {
                *os = image;
            }
            (toolkit.version, source) = (pin.version, pin.source);
        }
        (toolkits, source)
    }

    fn cmake(&mut self) -> Cmake {
        let value = self.base(CMAKE);
        let named = value.parse().unwrap_or(Cmake::Latest);
        if named == Cmake::System || self.is_provided(CMAKE) {
            return named;
        }
        let (_, wanted) = Wanted::split(value);
        let pinned = self.supply.pin(Request {
            tool: CMAKE,
            wanted: &wanted,
            os: &Os::Host,
            layout: Layout::Standard,
            beside: None,
        });
        self.note(OF_CMAKE, pinned).and_then(|pin| pin.version).map_or(named, Cmake::Version)
    }

    /// Returns the packages that a Python project's axes stand for, and the release of any PyTorch.
    fn python(&mut self, toolkit: Option<&Toolkit>) -> Option<(Packages, Option<Version>)> {
        let version = self.base(PYTHON).parse().ok().filter(|_| self.file.is_built_in(PYTHON))?;
        let mut packages = self.note(OF_PYTHON, python::packages(&version))?;
        let wanted = self.base(TORCH).parse().ok().filter(|_| !self.is_provided(TORCH));
        let (release, requirement) = wanted
            .and_then(|wanted| self.note(OF_TORCH, python::torch(&wanted, &version, toolkit)))
            .unzip();
        packages.pip.extend(requirement);
        Some((packages, release))
    }

    fn check_targets(&mut self, cmake: &Cmake) {
        if let Ok(word @ (Targets::AllMajor | Targets::All)) = self.base(ARCH).parse()
            && let Cmake::Version(release) = cmake
            && release.compare_to(&[3, 23].into()).is_lt()
        {
            let reason = format!("the `arch` {word} needs CMake 3.23 or newer");
            self.obstacles.push((OF_TARGETS, Obstacle::Absent(reason)));
        }
    }

    fn cuda_compiler(&mut self, toolkits: &[Toolkit]) -> CudaCompiler {
        let named = self
            .file
            .is_built_in(CUDA_COMPILER)
            .then(|| self.base(CUDA_COMPILER).parse().expect(VALIDATED));
        let named: CudaCompiler = named.unwrap_or_default();
        if let Some(other) =
            toolkits.first().filter(|toolkit| named.is_clang() && toolkit.family.name() != "cuda")
        {
            self.refuse(
                OF_COMPILER,
                format!("{} has no CUDA compiler to replace with clang", other.family),
            );
        }
        named
    }

    /// Pins the compiler. One that comes in an image replaces `os`. `beside` is the toolkit's source.
    fn compiler(
        &mut self,
        for_cuda: CudaCompiler,
        os: &mut Os,
        beside: Option<&Source>,
    ) -> Compiler {
        let value = self.base(COMPILER);
        let named = value.parse().unwrap_or_default();
        let (tool, wanted) = match Wanted::split(value) {
            (AUTO, _) if for_cuda.is_clang() => ("clang", Wanted::Any),
            other => other,
        };
        let is_unnamed = [AUTO, "system"].contains(&tool);
        // A definition without a base may be of a clang. The audit will check that.
        if for_cuda.is_clang() && tool != "clang" && !(is_unnamed && self.is_provided(COMPILER)) {
            self.refuse(
                OF_COMPILER,
                format!(
                    "clang can compile CUDA only if it is the cell's compiler, and that is {tool}"
                ),
            );
        }
        if is_unnamed || self.is_provided(COMPILER) {
            return named;
        }
        if let Some(source) =
            beside.filter(|source| tool == "nvhpc" && source.kind == SourceKind::Image)
        {
            self.refuse(OF_COMPILER, format!("the image from {} has no nvhpc", source.name));
        }
        let request = Request {
            tool,
            wanted: &wanted,
            os,
            layout: Layout::Standard,
            beside: beside.map(|source| source.name.as_str()),
        };
        let pinned = self.supply.compiler(request);
        let Some(pin) = self.note(OF_COMPILER, pinned) else { return named };
        if let Some(image) = pin.image() {
            if let Some(source) = beside.filter(|source| !source.is_relocatable()) {
                self.refuse(
                    OF_COMPILER,
                    format!(
                        "{tool} comes in its own image, which lacks the toolkit from {}",
                        source.name
                    ),
                );
            }
            *os = image;
        }
        pin.version.map_or(named, |release| format!("{tool}-{release}").parse().expect(VALIDATED))
    }

    fn hardware(&mut self, toolkits: &[Toolkit]) -> GpuNeed {
        // In a combined toolkit `a+b`, `b` is the one that drives the hardware.
        let only = self.definition(TOOLKIT).and_then(|definition| definition.vendor);
        let only = only.or_else(|| toolkits.last()?.family.kit().vendor);
        let vendor = self.base(VENDOR).parse().ok().or(only).unwrap_or(Vendor::Cpu);
        let (gpu, named) = (self.base(GPU), self.base(ARCH).parse::<Targets>().ok());
        let model = (gpu != ANY).then(|| gpu.to_owned());
        let driver = self.base(DRIVER).parse().ok();
        let arch = named.as_ref().and_then(Targets::single).cloned();
        let need = GpuNeed { count: 0, arch, model, driver, ..GpuNeed::one(vendor) };

        if only.is_some_and(|only| only != vendor) {
            let what = match self.definition(TOOLKIT) {
                Some(_) => self.axes[TOOLKIT].clone(),
                None => toolkits.iter().map(|toolkit| toolkit.family).join("+"),
            };
            self.refuse(OF_ARCH, format!("{what} does not run on vendor {vendor}"));
        }
        if let Some(arch) = named.as_ref().filter(|arch| arch.vendor() != vendor) {
            self.refuse(OF_ARCH, format!("{arch} is not an architecture of vendor {vendor}"));
        }
        if vendor == Vendor::Cpu && (need.model.is_some() || need.driver.is_some()) {
            let obstacle = match self.axes.contains_key(VENDOR) || only.is_some() {
                true => Obstacle::Impossible("vendor cpu has no `gpu` or `driver`".to_owned()),
                false => Obstacle::Absent(
                    "a `gpu` or a `driver` needs a `vendor` or a GPU toolkit".to_owned(),
                ),
            };
            self.obstacles.push((OF_DEVICE, obstacle));
        }
        need
    }

    /// Returns the architecture to build for, and records in `need` which GPU code the build is
    /// expected to contain.
    fn choose_arch(
        &self,
        need: &mut GpuNeed,
        toolkit: Option<&Toolkit>,
        choice: ArchChoice,
    ) -> Option<Targets> {
        let toolkit = toolkit.filter(|toolkit| toolkit.family.kit().vendor == Some(need.vendor));
        need.code.toolkit = toolkit.filter(|_| need.vendor != Vendor::Cpu).cloned();
        if let Ok(named) = self.base(ARCH).parse::<Targets>() {
            // A build for several architectures needs a GPU on which any one of them runs.
            if need.arch.is_none() {
                (need.code.binary, need.code.ptx) =
                    (named.listed().to_vec(), named.listed().to_vec());
                need.code.ptx.retain(|arch| arch.vendor() == Vendor::Nvidia);
            }
            return Some(named);
        }
        need.code.unbuildable =
            toolkit.map(|own| self.supply.unbuildable_by(own)).unwrap_or_default();
        let arch = self.supply.usual_arch(need);
        match choice {
            // This is only a guess, which the build's own report replaces.
            ArchChoice::Project => need.code.ptx = Vec::from_iter(arch.clone()),
            ArchChoice::Named | ArchChoice::Auto => need.arch.clone_from(&arch),
        }
        need.code.binary.clone_from(&need.code.ptx);
        arch.map(Targets::from)
    }
}

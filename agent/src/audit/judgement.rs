//! Decides whether the tools that a project resolved are those that its cell asked for.

use std::{cmp::Reverse, fmt::Display, path::Path};

use itertools::Itertools;
use kernelyard_builds::{Configuration, UsedCompiler};
use kernelyard_model::{
    AuditEntry, AuditFinding, Cause, Check, DeviceCode, Family, Mismatch, Setup, Toolkit, Vendor,
    Version, axis,
    recipes::{Part, RECIPES},
};
use kernelyard_toolchains::{Environment, SuppliedToolkit};

use super::{
    AuditReport,
    pieces::{Kind, Piece, Resolved},
};

struct AuditContext<'a> {
    setup: &'a Setup,
    environment: &'a Environment,
    record: &'a Configuration,
    resolved: &'a Resolved,
}

pub(super) fn judge(
    setup: &Setup,
    environment: &Environment,
    record: &Configuration,
    resolved: &Resolved,
) -> AuditReport {
    let case = AuditContext { setup, environment, record, resolved };
    let toolkits = environment.toolkits.iter().flat_map(|supplied| {
        let components = setup.components_of(supplied.toolkit.family);
        let parts = Part::all().filter(|part| components.iter().any(|name| name == part.name));
        let components = parts
            .flat_map(|part| {
                [case.foreign_component(part, supplied), case.missing_component(part, supplied)]
            })
            .collect_vec();
        [case.foreign_toolkit(supplied), case.absence(&supplied.toolkit)]
            .into_iter()
            .chain(components)
    });
    let mismatches = [case.platform(), case.cmake(), case.compiler(), case.cuda_compiler()]
        .into_iter()
        .chain(toolkits);
    let mismatches = mismatches.flatten().collect();
    let unfound = record.lookups.iter().filter(|(name, lookup)| {
        (lookup.is_unfound || lookup.is_empty_root) && Part::meant_by(name).is_some()
    });
    AuditReport {
        entries: case.entries(),
        mismatches,
        unfound: unfound.map(|(name, _)| name.clone()).collect(),
        architectures: Vec::new(),
        code: DeviceCode { toolkit: case.cuda(), ..DeviceCode::default() },
    }
}

fn mismatch(finding: AuditFinding, cause: Cause, asked: impl Display, found: String) -> Mismatch {
    let (asked, finding) = (format!("{asked}"), Some(finding));
    Mismatch { check: Check::Discover, cause, asked, found, finding, fatal: true }
}

impl AuditContext<'_> {
    /// Returns one audit entry for each compiler, and one for each kind of piece in each folder,
    /// because a toolkit has a dozen libraries side by side.
    fn entries(&self) -> Vec<AuditEntry> {
        let telling = self.resolved.pieces.iter().filter(|piece| {
            piece.path.is_some() || self.pieces_of(piece.part).all(|other| other.path.is_none())
        });
        let pieces = telling
            .sorted_by_key(|piece| {
                (piece.part, piece.kind as u8, Reverse((piece.is_used, &piece.version)))
            })
            .unique_by(|piece| {
                (piece.part, piece.kind, piece.path.as_deref().and_then(Path::parent))
            });
        self.record.compilers.iter().map(entry).chain(pieces.map(Piece::entry)).collect()
    }

    /// Returns the CUDA release whose nvcc the project uses.
    fn cuda(&self) -> Option<Toolkit> {
        let nvcc = self.record.compilers.iter().find(|compiler| compiler.id == "NVIDIA")?;
        format!("cuda-{}", nvcc.version.as_ref()?.truncated(2)).parse().ok()
    }

    fn pieces_of(&self, part: &str) -> impl Iterator<Item = &Piece> + Clone {
        self.resolved.pieces.iter().filter(move |piece| piece.part == part)
    }

    fn cmake(&self) -> Option<Mismatch> {
        // A CMake wheel may contain a different release than its name says. The release in the
        // wheel is the one that the project was given.
        let named = self.setup.cmake.version().filter(|_| self.setup.is_provided(axis::CMAKE));
        let (asked, ran) =
            (named.or(self.environment.cmake.as_ref())?, self.record.version.as_ref()?);
        let found = format!("was configured by CMake {ran}");
        (!ran.is_within(asked) && !self.setup.may_bring_cmake())
            .then(|| mismatch(AuditFinding::Cmake, Cause::Unknown, format!("CMake {asked}"), found))
    }

    /// Checks that the project uses the requested host compiler. A toolkit's own compiler, such as
    /// hipcc, may replace the host compiler.
    fn compiler(&self) -> Option<Mismatch> {
        let (tool, asked) = self.setup.compiler.release()?;
        let own = self.setup.toolkits.iter().flat_map(|toolkit| &toolkit.family.kit().compilers);
        let mut hosts = self.record.compilers.iter().filter(|compiler| {
            !["CUDA", "HIP"].contains(&compiler.role.as_str())
                && !compiler.id.is_empty()
                && !own.clone().any(|name| compiler.path.ends_with(name))
        });
        let is_asked = |compiler: &&UsedCompiler| {
            compiler.id == id_of(tool)
                && compiler.version.iter().all(|version| version.agrees_with(asked))
        };
        let other = hosts.find(|compiler| !is_asked(compiler))?;
        Some(mismatch(
            AuditFinding::Compiler,
            Cause::Unknown,
            &self.setup.compiler,
            format!("resolved the {}", entry(other)),
        ))
    }

    /// Checks that clang compiles CUDA if the cell says so. FindCUDA, for one, runs nvcc regardless.
    fn cuda_compiler(&self) -> Option<Mismatch> {
        if !self.setup.cuda_compiler.is_clang() {
            return None;
        }
        let found = match self.record.compilers.iter().find(|compiler| compiler.role == "CUDA") {
            Some(used) if used.id == id_of("clang") => return None,
            Some(other) => format!("resolved the {}", entry(other)),
            None if self.record.lookups.contains_key("CUDA_NVCC_EXECUTABLE") => {
                "uses FindCUDA, which always runs nvcc".to_owned()
            }
            None => return None,
        };
        Some(mismatch(AuditFinding::Compiler, Cause::Unknown, "clang as its CUDA compiler", found))
    }

    /// Checks that the project does not link another vendor's runtime. Merely finding that vendor's
    /// toolkit is harmless.
    fn platform(&self) -> Option<Mismatch> {
        let ours = self.setup.vendor;
        if ours == Vendor::Cpu || self.setup.toolkits.is_empty() {
            return None;
        }
        Family::all().find_map(|family| {
            let theirs =
                family.kit().vendor.filter(|&vendor| vendor != ours && vendor != Vendor::Cpu)?;
            let piece = self
                .pieces_of(family.name())
                .find(|piece| piece.is_used && piece.kind == Kind::Library)?;
            let found = format!("links {}'s runtime: the {}", theirs.title(), piece.entry());
            Some(mismatch(
                AuditFinding::Vendor,
                Cause::WrongPlatform,
                format!("vendor {ours}"),
                found,
            ))
        })
    }

    fn foreign_toolkit(&self, supplied: &SuppliedToolkit) -> Option<Mismatch> {
        let SuppliedToolkit { toolkit, .. } = supplied;
        let (kit, pieces) = (toolkit.family.kit(), self.pieces_of(toolkit.family.name()));
        let shares_numbers =
            |release: &&Version| kit.own_numbers_from.as_ref().is_none_or(|first| *release < first);
        let release =
            toolkit.version.as_ref().filter(|_| kit.hints.is_versioned()).filter(shares_numbers);
        let is_of_another = |piece: &Piece| {
            let versions = piece.version.as_ref().zip(release);
            versions.is_some_and(|(own, release)| !own.agrees_with(&release.truncated(2)))
        };
        let strays =
            pieces.filter(|piece| is_of_another(piece) || self.is_elsewhere(piece, supplied));
        let found =
            format!("resolved the {}", strays.max_by_key(|piece| piece.version.is_some())?.entry());
        let finding = AuditFinding::Foreign(toolkit.family.name());
        Some(mismatch(finding, Cause::MixedToolkits, place(supplied), found))
    }

    fn absence(&self, toolkit: &Toolkit) -> Option<Mismatch> {
        let (family, variables) = (toolkit.family, &self.record.lookups);
        let part = Part { name: family.name(), hints: &family.kit().hints };
        let sought = family.kit().sought_as.iter().filter_map(|name| variables.get_key_value(name));
        let (unfound, found): (Vec<_>, Vec<_>) = sought.partition(|(_, lookup)| lookup.is_unfound);
        let unfound =
            unfound.iter().map(|(name, _)| *name).chain(self.unfound_package(part)).next();
        // A project that is told to compile C++ with hipcc does so even if it has not found HIP, so
        // a compiler piece is no evidence of use.
        let is_used = self.record.compilers.iter().any(|compiler| part.is_called(&compiler.role))
            || self.pieces_of(part.name).any(|piece| piece.is_used && piece.kind != Kind::Compiler);
        let is_seen = !found.is_empty()
            || self
                .resolved
                .pieces
                .iter()
                .any(|piece| piece.part == part.name || family.has(piece.part));

        let absence = |found| {
            mismatch(AuditFinding::Missing(part.name), Cause::ToolkitNotFound, toolkit, found)
        };
        let warning = |found| Some(Mismatch { fatal: false, ..absence(found) });
        match unfound {
            Some(name) if !is_used => Some(absence(went_on_without(name))),
            Some(name) => warning(format!("uses only some of it: {name} was not found")),
            None if is_used || is_seen => None,
            // This is only a warning: the project may still call the compiler by name, or configure
            // a subproject later.
            None => warning("was not seen to look for it".to_owned()),
        }
    }

    fn foreign_component(
        &self,
        Part { name, .. }: Part,
        supplied: &SuppliedToolkit,
    ) -> Option<Mismatch> {
        let may_be_in_usr =
            supplied.is_preinstalled && RECIPES.components.get(name).is_some_and(|own| own.in_usr);
        let is_packaged = |piece: &Piece| {
            let mut folders = ["/usr/include", "/usr/lib", "/usr/lib64"].into_iter();
            may_be_in_usr
                && folders
                    .any(|folder| piece.path.as_ref().is_some_and(|path| path.starts_with(folder)))
        };
        let stray = self
            .pieces_of(name)
            .find(|piece| self.is_elsewhere(piece, supplied) && !is_packaged(piece))?;
        let found = format!("resolved the {}", stray.entry());
        let asked = format!("the {name} of {}", place(supplied));
        Some(mismatch(AuditFinding::Foreign(name), Cause::MixedToolkits, asked, found))
    }

    fn missing_component(&self, part: Part, supplied: &SuppliedToolkit) -> Option<Mismatch> {
        let pieces = self.pieces_of(part.name);
        // If a component's headers are inside the toolkit, their folder is on the command line
        // because of the toolkit. That does not show that the component is used.
        let root = supplied.root.as_deref().map(|root| self.resolved.real(root));
        let is_apart = |piece: &Piece| {
            piece.path.as_ref().zip(root).is_some_and(|(at, root)| !at.starts_with(root))
        };
        if pieces
            .clone()
            .any(|piece| piece.is_used && (piece.kind == Kind::Library || is_apart(piece)))
        {
            return None;
        }
        // One library is enough, because CMake's modules also look for variants that few toolkits
        // have, such as static libraries.
        let has_library = part.hints.libraries.is_empty()
            || pieces.clone().any(|piece| matches!(piece.kind, Kind::Library | Kind::Package));
        // A project may search under several variable names, and one hit is enough. What
        // FindCUDAToolkit found by itself says nothing about the project's own search.
        let named = self.record.lookups.iter().filter(|(name, _)| part.is_named_in(name));
        let has_headers = named.clone().any(|(_, lookup)| {
            lookup.is_for_headers
                && !lookup.is_automatic
                && !lookup.paths.is_empty()
                && !lookup.is_unfound
        });
        if has_headers && has_library {
            return None;
        }
        let unfound = named.filter(|(_, lookup)| {
            lookup.is_unfound && if lookup.is_for_headers { !has_headers } else { !has_library }
        });
        let unfound = unfound.map(|(name, _)| name).min_by_key(|name| name.len());
        let found = went_on_without(unfound.or_else(|| self.unfound_package(part))?);
        Some(mismatch(AuditFinding::Missing(part.name), Cause::ComponentMissing, part.name, found))
    }

    fn unfound_package(&self, part: Part) -> Option<&String> {
        self.record.unfound.iter().find(|package| part.is_called(package))
    }

    /// Returns whether `piece` lies outside both the cell's toolchains and the project's tree.
    fn is_elsewhere(&self, piece: &Piece, supplied: &SuppliedToolkit) -> bool {
        let (Some(path), Some(root)) = (&piece.path, &supplied.root) else { return false };
        let mut homes = self.environment.prefixes.iter().chain([root, &self.resolved.tree]);
        !homes.any(|home| path.starts_with(self.resolved.real(home)))
    }
}

/// Returns CMake's ID for the compiler that `tool` installs.
pub(super) fn id_of(tool: &str) -> &'static str {
    match tool {
        "gcc" => "GNU",
        "nvhpc" => "NVHPC",
        _ => "Clang",
    }
}

fn went_on_without(name: &str) -> String {
    format!("went on without it: {name} was not found")
}

fn place(SuppliedToolkit { toolkit, root, .. }: &SuppliedToolkit) -> String {
    format!("{toolkit}{}", root.iter().map(|root| format!(" at {}", root.display())).format(""))
}

fn entry(compiler: &UsedCompiler) -> AuditEntry {
    let version = compiler.version.as_ref().map(Version::to_string);
    AuditEntry {
        subject: format!("{} compiler", compiler.role),
        path: Some(compiler.path.display().to_string()),
        version: version.map(|version| format!("{} {version}", compiler.id)),
    }
}

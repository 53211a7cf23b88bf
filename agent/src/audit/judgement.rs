//! Whether what a project resolved is what its cell asked for.

use std::{cmp::Reverse, fmt::Display, path::Path};

use itertools::Itertools;
use kernelyard_matrix::{Cause, Check, Family, Finding, Mismatch, Setup, Vendor, Version, axis};
use kernelyard_toolchains::{Environment, Supplied};

use super::{
    Audited,
    pieces::{Kind, Part, Piece, Resolved},
    record::{Compiler, Record},
};

struct Case<'a> {
    setup: &'a Setup,
    environment: &'a Environment,
    record: &'a Record,
    resolved: &'a Resolved,
}

pub(super) fn judge(
    setup: &Setup,
    environment: &Environment,
    record: &Record,
    resolved: &Resolved,
) -> Audited {
    let case = Case { setup, environment, record, resolved };
    let toolkits = environment.toolkits.iter().flat_map(|supplied| {
        let components = setup.components_of(supplied.toolkit.family);
        let components = components.iter().map(|name| case.component(name, supplied)).collect_vec();
        [case.toolkit(supplied)].into_iter().chain(components)
    });
    let mismatches = [case.platform(), case.cmake(), case.compiler()].into_iter().chain(toolkits);
    // Beside a sure fault, a doubt is noise.
    let mismatches = mismatches.flatten().max_set_by_key(|mismatch| mismatch.fatal);
    Audited { findings: case.findings(), mismatches }
}

fn mismatch(cause: Cause, asked: impl Display, found: String) -> Mismatch {
    Mismatch { check: Check::Discover, cause, asked: format!("{asked}"), found, fatal: true }
}

impl Case<'_> {
    /// One for each kind of piece in each folder: a toolkit has a dozen libraries side by side.
    fn findings(&self) -> Vec<Finding> {
        let telling = self.resolved.pieces.iter().filter(|piece| {
            piece.path.is_some() || self.pieces_of(piece.part).all(|other| other.path.is_none())
        });
        let pieces = telling
            .sorted_by_key(|it| (it.part, it.kind as u8, Reverse((it.is_linked, &it.version))))
            .unique_by(|it| (it.part, it.kind, it.path.as_deref().and_then(Path::parent)));
        self.record.compilers.iter().map(finding).chain(pieces.map(Piece::finding)).collect()
    }

    fn pieces_of(&self, part: &str) -> impl Iterator<Item = &Piece> + Clone {
        self.resolved.pieces.iter().filter(move |piece| piece.part == part)
    }

    fn cmake(&self) -> Option<Mismatch> {
        // A wheel may hold another release than its name says, and that is the one that was given.
        let named = self.setup.cmake.version().filter(|_| self.setup.is_provided(axis::CMAKE));
        let (asked, ran) =
            (named.or(self.environment.cmake.as_ref())?, self.record.cmake.as_ref()?);
        let found = format!("was configured by CMake {ran}");
        (!ran.is_within(asked)).then(|| mismatch(Cause::Unknown, format!("CMake {asked}"), found))
    }

    /// A toolkit's own compiler, such as hipcc, may stand in for the host's.
    fn compiler(&self) -> Option<Mismatch> {
        let (tool, asked) = self.setup.compiler.release()?;
        let id = if tool == "gcc" { "GNU" } else { "Clang" };
        let own = self.setup.toolkits.iter().flat_map(|toolkit| &toolkit.family.kit().compilers);
        let mut hosts = self.record.compilers.iter().filter(|compiler| {
            !["CUDA", "HIP"].contains(&compiler.role.as_str())
                && !compiler.id.is_empty()
                && !own.clone().any(|name| compiler.path.ends_with(name))
        });
        let is_asked =
            |it: &&Compiler| it.id == id && it.version.iter().all(|it| it.agrees_with(asked));
        let other = hosts.find(|compiler| !is_asked(compiler))?;
        Some(mismatch(
            Cause::Unknown,
            &self.setup.compiler,
            format!("resolved the {}", finding(other)),
        ))
    }

    /// Finding another vendor's toolkit is harmless. Linking its runtime is not.
    fn platform(&self) -> Option<Mismatch> {
        let ours = self.setup.vendor;
        if ours == Vendor::Cpu || self.setup.toolkits.is_empty() {
            return None;
        }
        Family::all().find_map(|family| {
            let theirs = family.kit().vendor.filter(|&it| it != ours && it != Vendor::Cpu)?;
            let piece = self.pieces_of(family.name()).find(|piece| piece.is_linked)?;
            let found = format!("links {}'s runtime: the {}", theirs.title(), piece.finding());
            Some(mismatch(Cause::WrongPlatform, format!("vendor {ours}"), found))
        })
    }

    fn toolkit(&self, supplied: &Supplied) -> Option<Mismatch> {
        let Supplied { toolkit, .. } = supplied;
        let (kit, pieces) = (toolkit.family.kit(), self.pieces_of(toolkit.family.name()));
        let release = toolkit.version.as_ref().filter(|_| kit.signs.is_versioned());
        let is_of_another = |piece: &Piece| {
            let versions = piece.version.as_ref().zip(release);
            versions.is_some_and(|(own, release)| !own.agrees_with(&release.truncated(2)))
        };
        let strays =
            pieces.clone().filter(|it| is_of_another(it) || self.is_elsewhere(it, supplied));
        if let Some(stray) = strays.max_by_key(|piece| piece.version.is_some()) {
            let found = format!("resolved the {}", stray.finding());
            return Some(mismatch(Cause::MixedToolkits, place(supplied), found));
        }

        let sought =
            kit.sought_as.iter().filter_map(|name| self.record.variables.get_key_value(name));
        let (unfound, found): (Vec<_>, Vec<_>) = sought.partition(|(_, value)| is_unfound(value));
        let has_component = self.resolved.pieces.iter().any(|piece| toolkit.family.has(piece.part));
        if pieces.count() > 0 || !found.is_empty() || has_component && unfound.is_empty() {
            return None;
        }
        let absence = |found| mismatch(Cause::ToolkitNotFound, toolkit, found);
        Some(match unfound.first() {
            Some((name, _)) => absence(format!("went on without it: {name} was not found")),
            // It may yet call the compiler by name, or configure a project of its own later.
            None => Mismatch { fatal: false, ..absence("was not seen to look for it".to_owned()) },
        })
    }

    fn component(&self, name: &str, supplied: &Supplied) -> Option<Mismatch> {
        let (part, mut pieces) =
            (Part::all().find(|part| part.name == name)?, self.pieces_of(name));
        if let Some(stray) = pieces.clone().find(|piece| self.is_elsewhere(piece, supplied)) {
            let found = format!("resolved the {}", stray.finding());
            let asked = format!("the {name} of {}", place(supplied));
            return Some(mismatch(Cause::MixedToolkits, asked, found));
        }
        let is_usable = part.signs.libraries.is_empty()
            || pieces.any(|piece| matches!(piece.kind, Kind::Library | Kind::Package));
        let variables = self.record.variables.iter().filter(|_| !is_usable);
        let unfound = variables.filter(|(name, value)| part.is_named_in(name) && is_unfound(value));
        let (variable, _) = unfound.min_by_key(|(name, _)| name.len())?;
        let found = format!("went on without it: {variable} was not found");
        Some(mismatch(Cause::ComponentMissing, name, found))
    }

    /// Whether it lies neither in what the cell was given, nor in the project itself.
    fn is_elsewhere(&self, piece: &Piece, supplied: &Supplied) -> bool {
        let (Some(path), Some(root)) = (&piece.path, &supplied.root) else { return false };
        let mut homes = self.environment.prefixes.iter().chain([root, &self.resolved.tree]);
        !homes.any(|home| path.starts_with(self.resolved.real(home)))
    }
}

fn is_unfound(value: &str) -> bool {
    value.ends_with("NOTFOUND")
}

fn place(Supplied { toolkit, root }: &Supplied) -> String {
    format!("{toolkit}{}", root.iter().map(|root| format!(" at {}", root.display())).format(""))
}

fn finding(compiler: &Compiler) -> Finding {
    let version = compiler.version.as_ref().map(Version::to_string);
    Finding {
        subject: format!("{} compiler", compiler.role),
        path: Some(compiler.path.display().to_string()),
        version: version.map(|version| format!("{} {version}", compiler.id)),
    }
}

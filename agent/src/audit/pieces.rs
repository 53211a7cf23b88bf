//! From the paths in CMake's record to the pieces of toolkits and components that lie there.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_matrix::{
    Family, Finding, Version,
    recipes::{BOOK, Signs},
};
use kernelyard_toolchains::{Error, Sight};

use super::record::{Record, library_name};
use crate::workbench::Workbench;

/// A toolkit or a component.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub name: &'static str,
    pub signs: &'static Signs,
}

impl Part {
    pub(super) fn all() -> impl Iterator<Item = Self> + Clone {
        let toolkits = BOOK.toolkits.iter().map(|(name, kit)| (name, &kit.signs));
        let components = BOOK.components.iter().map(|(name, component)| (name, &component.signs));
        toolkits.chain(components).map(|(name, signs)| Self { name, signs })
    }

    pub(super) fn is_named_in(self, variable: &str) -> bool {
        let variable = variable.to_lowercase();
        variable.contains(self.name) || self.signs.called.iter().any(|it| variable.contains(it))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Compiler,
    Headers,
    Library,
    /// The folder of its CMake package.
    Package,
}

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub part: &'static str,
    pub kind: Kind,
    /// Where links lead. It is unknown for a library that is linked by name, and for a wrapper.
    pub path: Option<PathBuf>,
    pub version: Option<Version>,
    /// Whether a program is linked with it, as opposed to CMake having merely found it.
    pub is_linked: bool,
}

impl Piece {
    pub(super) fn finding(&self) -> Finding {
        Finding {
            subject: format!("{} {:?}", self.part, self.kind).to_lowercase(),
            path: self.path.as_ref().map(|path| path.display().to_string()),
            version: self.version.as_ref().map(Version::to_string),
        }
    }
}

pub(super) struct Resolved {
    pub pieces: Vec<Piece>,
    seen: HashMap<PathBuf, Sight>,
    /// The job's own tree, where a project may keep copies of its own.
    pub tree: PathBuf,
}

impl Resolved {
    /// Where one of the cell's own folders really is.
    pub(super) fn real<'a>(&'a self, folder: &'a Path) -> &'a Path {
        self.seen.get(folder).map_or(folder, |sight| &sight.real)
    }
}

/// A path that holds a piece, if it exists.
struct Lead {
    part: Part,
    kind: Kind,
    path: PathBuf,
    is_linked: bool,
}

pub(super) async fn resolve(record: &Record, bench: &Workbench) -> Result<Resolved, Error> {
    let Workbench { environment, seen: tree, .. } = bench;
    let leads = leads(record);
    let roots = environment.toolkits.iter().filter_map(|supplied| supplied.root.as_deref());
    let own = roots.chain(environment.prefixes.iter().map(PathBuf::as_path)).chain([tree.path()]);
    let paths =
        leads.iter().map(|lead| lead.path.as_path()).filter(|it| it.is_absolute()).chain(own);
    let seen = environment.sandbox.look(paths.map(Path::to_owned).collect_vec()).await?;

    let piece = |Lead { part, kind, path, is_linked }| {
        let sight = seen.get(&path);
        let (path, version) = match (kind, sight) {
            (Kind::Library, None) if path.is_relative() => (None, None),
            (_, None) => return None,
            (Kind::Library, Some(Sight { real, .. })) => {
                (Some(real.clone()), library_name(real).and_then(|(_, version)| version))
            }
            (Kind::Compiler, Some(Sight { real, .. })) => {
                let own = record.compilers.iter().find(|it| it.path == path && it.id == "NVIDIA");
                let is_wrapper = real.ends_with("ccache") || real.ends_with("sccache");
                ((!is_wrapper).then(|| real.clone()), own.and_then(|it| it.version.clone()))
            }
            (Kind::Headers | Kind::Package, Some(sight)) => {
                (Some(sight.real.clone()), part.signs.version(|name| sight.defined(name)))
            }
        };
        Some(Piece { part: part.name, kind, path, version, is_linked })
    };
    let pieces = leads.into_iter().filter_map(piece).collect();
    let tree = seen.get(tree.path()).map_or(tree.path(), |sight| &sight.real).to_owned();
    Ok(Resolved { pieces, seen, tree })
}

fn leads(record: &Record) -> Vec<Lead> {
    let values = record.variables.iter().flat_map(|(name, value)| {
        value.split(';').map(Path::new).filter(|path| path.is_absolute()).map(move |it| (name, it))
    });
    let mut leads = Vec::new();
    for part in Part::all() {
        let mut add = |kind, path: &Path, is_linked| {
            leads.push(Lead { part, kind, path: path.to_owned(), is_linked });
        };
        let kit = part.name.parse().ok().map(Family::kit);
        let compilers = record.compilers.iter().map(|compiler| compiler.path.as_path());
        for path in compilers.chain(values.clone().map(|(_, path)| path)) {
            if kit.is_some_and(|kit| kit.compilers.iter().any(|name| path.ends_with(name))) {
                add(Kind::Compiler, path, false);
            }
        }

        // zlib's folder may hold CUDA's headers too, without anybody having chosen them.
        let named = values.clone().filter(|(name, _)| part.is_named_in(name));
        let is_for_headers = |name: &str| name.to_lowercase().contains("inc");
        let folders = named.clone().filter(|(name, _)| is_for_headers(name)).map(|(_, path)| path);
        for folder in record.includes.iter().map(PathBuf::as_path).chain(folders) {
            for header in part.signs.headers.iter().filter(|header| !header.starts_with("..")) {
                add(Kind::Headers, &folder.join(header), false);
            }
        }

        let linked = record.libraries.iter().map(|path| (path.as_path(), true));
        for (path, is_linked) in linked.chain(values.clone().map(|(_, path)| (path, false))) {
            let name = library_name(path).map(|(name, _)| name);
            if part.signs.libraries.iter().any(|own| Some(own.as_str()) == name) {
                add(Kind::Library, path, is_linked);
            }
        }

        let is_its = |name: &str| {
            let mut own = part.signs.called.iter().map(String::as_str).chain([part.name]);
            own.any(|own| name.eq_ignore_ascii_case(&format!("{own}_DIR")))
        };
        named
            .filter(|(name, _)| is_its(name))
            .for_each(|(_, path)| add(Kind::Package, path, false));
    }
    leads
}

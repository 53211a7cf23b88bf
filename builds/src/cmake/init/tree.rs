//! A project's CMake scripts: whether each belongs to the project or to a subproject, and which
//! other scripts it includes.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Component, Path, PathBuf},
};

use itertools::Itertools;

use super::{
    backend::Backend,
    script::{Command, commands},
};

const LISTS: &str = "CMakeLists.txt";
/// Name prefixes of folders that hold third-party code.
const BUNDLES: [&str; 7] = ["third", "3rd", "ext", "dep", "vendor", "tpl", "contrib"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Top,
    Below,
    /// A file with its own `project()` call, which is often third-party code.
    Subproject,
}

pub(super) struct Script<'a> {
    pub path: &'a Path,
    pub place: Place,
    pub commands: Vec<Command<'a>>,
    /// The scripts that this script includes, as pairs of a command's index and a script's index.
    pub children: Vec<(usize, usize)>,
    /// Whether no command is seen to include this script, because it is unused or its name is
    /// computed.
    pub is_unreferenced: bool,
}

/// All of a project's scripts, with the root `CMakeLists.txt` first.
pub(super) struct Tree<'a> {
    pub scripts: Vec<Script<'a>>,
}

impl<'a> Tree<'a> {
    pub(super) fn read(top: &'a str, others: &'a [(PathBuf, String)]) -> Self {
        let others = others.iter().map(|(path, text)| Script::read(path, text));
        let top = Script {
            place: Place::Top,
            is_unreferenced: false,
            ..Script::read(Path::new(LISTS), top)
        };
        let mut tree = Self { scripts: [top].into_iter().chain(others).collect() };
        tree.link();
        tree.adopt_subprojects();
        tree
    }

    fn link(&mut self) {
        let paths = self.scripts.iter().map(|script| script.path).zip(0..).collect_vec();
        let by_path: HashMap<&Path, usize> = paths.iter().copied().collect();
        let by_stem = paths.iter().map(|&(path, at)| (path.file_stem(), at)).into_group_map();
        for parent in 0..self.scripts.len() {
            let script = &self.scripts[parent];
            let child = |command: &Command| match (command.name.as_str(), command.args.first()?) {
                ("add_subdirectory", folder) => {
                    by_path.get(script.resolve(folder)?.join(LISTS).as_path()).copied()
                }
                ("include", file) => {
                    by_stem.get(&Path::new(file).file_stem())?.iter().copied().exactly_one().ok()
                }
                _ => None,
            };
            let commands = script.commands.iter().enumerate();
            let children =
                commands.filter_map(|(at, command)| Some((at, child(command)?))).collect_vec();
            for &(_, child) in &children {
                self.scripts[child].is_unreferenced = false;
            }
            self.scripts[parent].children = children;
        }
    }

    /// If the root `CMakeLists.txt` has no target, it only gathers subprojects, so they count as
    /// the project's own code.
    fn adopt_subprojects(&mut self) {
        if self.scripts[0].commands.iter().any(Command::adds_target) {
            return;
        }
        for script in &mut self.scripts[1..] {
            let is_bundle = |folder: &OsStr| {
                let folder = folder.to_string_lossy().to_ascii_lowercase();
                BUNDLES.iter().any(|bundle| folder.starts_with(bundle))
            };
            if !script.is_unreferenced && !script.path.iter().any(is_bundle) {
                script.place = Place::Below;
            }
        }
    }

    /// Returns the scripts, with the project's own before those of subprojects.
    pub(super) fn by_place(&self) -> impl Iterator<Item = &Script<'a>> {
        self.scripts.iter().sorted_by_key(|script| script.place)
    }
}

impl<'a> Script<'a> {
    fn read(path: &'a Path, text: &'a str) -> Self {
        let commands = commands(text);
        let apart = commands.iter().any(|command| command.name == "project");
        let place = if apart { Place::Subproject } else { Place::Below };
        Self { path, place, commands, children: Vec::new(), is_unreferenced: true }
    }

    /// Returns the back end that the script's folder is named after, as in `src/foo-cuda`.
    pub(super) fn backend(&self) -> Option<Backend> {
        let folder = self.path.parent()?.file_name()?.to_str()?;
        Backend::named(folder.rsplit(['-', '_']).next()?)
    }

    /// Returns the folder and file name that this script shares with its alternatives, of which a
    /// command like `include(src/${VARIANT}/rules.cmake)` picks one.
    pub(super) fn variants(&self) -> Option<(&Path, &OsStr)> {
        let shared = (self.path.parent()?.parent()?, self.path.file_name()?);
        Some(shared).filter(|&(_, name)| name != LISTS)
    }

    /// Resolves a path in this script to a path relative to the project's folder. Any remaining
    /// `..` is at the start.
    pub(super) fn resolve(&self, path: &str) -> Option<PathBuf> {
        let here = self.path.parent()?;
        let (start, rest) = match path.split_once('/') {
            Some(("${CMAKE_SOURCE_DIR}", rest)) => (Path::new(""), rest),
            Some(("${PROJECT_SOURCE_DIR}", rest)) if self.place == Place::Top => (here, rest),
            Some(("${CMAKE_CURRENT_LIST_DIR}", rest)) => (here, rest),
            // Paths in an included file are relative to whichever folder includes it.
            _ if !self.path.ends_with(LISTS) => return None,
            Some(("${CMAKE_CURRENT_SOURCE_DIR}", rest)) => (here, rest),
            _ => (here, path),
        };
        if rest.contains(['$', ' ']) {
            return None;
        }
        let mut parts = Vec::new();
        for part in start.components().chain(Path::new(rest).components()) {
            match (part, parts.last()) {
                (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
                (Component::ParentDir | Component::Normal(_), _) => parts.push(part),
                (Component::CurDir, _) => {}
                _ => return None,
            }
        }
        Some(parts.into_iter().collect())
    }
}

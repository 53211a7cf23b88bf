//! Using the build and test presets that go with a cell's configure preset.
//!
//! CMake runs those in the configure preset's own build folder, and takes no other on its command
//! line. So the cell's copy of the source gets user presets that inherit them, with the cell's folder.

use std::{
    collections::HashSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{audit::read, workbench::Workbench, workspace::Places};

/// Of the presets that are written.
pub(crate) const NAME: &str = "kernelyard";
const USER_FILE: &str = "CMakeUserPresets.json";
const MOST_ANCESTORS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Build,
    Test,
}

impl Kind {
    fn key(self) -> &'static str {
        match self {
            Self::Build => "buildPresets",
            Self::Test => "testPresets",
        }
    }
}

pub(crate) struct Prepared {
    /// The one that has the presets, as the cell sees it.
    pub folder: PathBuf,
    pub configuration: Option<String>,
}

/// Notes in the tree which preset configures it, and the folder that the cell sees as its `top`.
/// The tests may run on another node.
pub(crate) fn note(name: String, top: &Path, Workbench { tree, seen, .. }: &Workbench) {
    let below = top.strip_prefix(seen.source()).unwrap_or(Path::new(""));
    // Without the note, later checks go without presets.
    let _ = fs::write(tree.preset_note(), json!((name, below)).to_string());
}

/// Writes the user presets, if the project has a preset of that `kind` for the cell's configure preset.
pub(crate) fn prepare(kind: Kind, Workbench { tree, seen, .. }: &Workbench) -> Option<Prepared> {
    let (configure, below): (String, PathBuf) =
        serde_json::from_str(&read(&tree.preset_note())).ok()?;
    let top = Some(tree.source().join(&below)).filter(|top| tree.holds(top))?;
    let presets = Presets::read(&top, tree);
    let build = presets.choose(Kind::Build, &configure, None);
    let of_build = build.and_then(|build| presets.field(Kind::Build, build, "configuration"));
    let chosen = match kind {
        Kind::Build => build?,
        Kind::Test => presets.choose(kind, &configure, of_build)?,
    };

    let path = top.join(USER_FILE);
    let mut file =
        json_at(&path, tree).filter(Value::is_object).unwrap_or_else(|| json!({ "version": 2 }));
    let mut put = |key: &str, preset: Value| {
        let mut list = file[key].as_array().cloned().unwrap_or_default();
        list.retain(|other| other["name"] != NAME);
        file[key] = list.into_iter().chain([preset]).collect();
    };
    put(
        "configurePresets",
        json!({ "name": NAME, "inherits": configure, "binaryDir": seen.build() }),
    );
    put(kind.key(), json!({ "name": NAME, "inherits": chosen, "configurePreset": NAME }));
    file["version"] = presets.files.iter().filter_map(|file| file["version"].as_u64()).max().into();
    // What is there may be a link.
    let _ = fs::remove_file(&path);
    fs::File::create_new(path).ok()?.write_all(file.to_string().as_bytes()).ok()?;
    let configuration =
        presets.field(kind, chosen, "configuration").or(of_build).map(str::to_owned);
    Some(Prepared { folder: seen.source().join(below), configuration })
}

fn json_at(path: &Path, tree: &Places) -> Option<Value> {
    let text = tree.holds(path).then(|| read(path))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
}

struct Presets {
    files: Vec<Value>,
}

impl Presets {
    /// With the files that they include.
    fn read(top: &Path, tree: &Places) -> Self {
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        let mut paths = vec![top.join(USER_FILE), top.join("CMakePresets.json")];
        while let Some(path) = paths.pop() {
            let is_new = path.canonicalize().is_ok_and(|real| seen.insert(real));
            let Some(file) = json_at(&path, tree).filter(|_| is_new) else { continue };
            let included =
                file["include"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let expand = |name: &str| {
                name.replace("${sourceDir}", &top.to_string_lossy())
                    .replace("${fileDir}", ".")
                    .replace("${hostSystemName}", "Linux")
            };
            paths.extend(included.map(|name| path.with_file_name(expand(name))));
            files.push(file);
        }
        Self { files }
    }

    fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.files.iter().filter_map(move |file| file[kind.key()].as_array()).flatten()
    }

    /// The name of the preset for `configure`: its namesake, or else the first for the `configuration`.
    fn choose(&self, kind: Kind, configure: &str, configuration: Option<&str>) -> Option<&str> {
        let shown = self.all(kind).filter(|preset| preset["hidden"] != true);
        let names = shown.filter_map(|preset| preset["name"].as_str());
        let fitting = names.filter(|name| {
            let own = self.field(kind, name, "configuration");
            self.field(kind, name, "configurePreset") == Some(configure)
                && own.zip(configuration).is_none_or(|(own, built)| own == built)
        });
        fitting.min_by_key(|name| *name != configure)
    }

    /// A preset's own value, or else the first that it inherits.
    fn field<'a>(&'a self, kind: Kind, name: &'a str, key: &str) -> Option<&'a str> {
        let mut pending = vec![name];
        for _ in 0..MOST_ANCESTORS {
            let name = pending.pop()?;
            let preset = self.all(kind).find(|preset| preset["name"] == name)?;
            if let Some(value) = preset[key].as_str() {
                return Some(value);
            }
            let parents = preset["inherits"]
                .as_array()
                .map_or(std::slice::from_ref(&preset["inherits"]), Vec::as_slice);
            pending.extend(parents.iter().rev().filter_map(Value::as_str));
        }
        None
    }
}

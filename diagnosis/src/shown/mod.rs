//! What a log shows about the machine that wrote it: the toolkits in use, their releases and
//! prefixes, and the settings that were passed. A remedy must not contradict any of it.

mod prefixes;
mod settings;

use std::{cell::OnceCell, collections::HashSet, sync::LazyLock};

use itertools::Itertools;
use kernelyard_matrix::LogPattern;
use kernelyard_model::{Change, Installation, Version, recipes::Part};
use regex::bytes::Regex;
use settings::Settings;

use crate::{diagnostics::Diagnostic, placeholders::FailureContext, rule_set::Pattern};

/// For each toolkit, a pattern that shows it in use, and a pattern that captures its release.
const TOOLKITS: [(&str, &str, &str); 3] = [
    (
        "cuda",
        r#"CUDA compiler identification is (?:NVIDIA|Clang)|Found CUDA(?:Toolkit)?: |CUDA Toolkit found|Cuda compilation tools, release|^(?:nvcc|ptxas|nvlink) (?:warning|fatal|error|info) :|\.cuh?\([0-9]+\): (?:error|warning)|/cuda[0-9.-]*/\S*include/\S+%place%|Could NOT find CUDA.*\(found .*version "[1-9]"#,
        r#"(?:identification is NVIDIA |Cuda compilation tools, release |Found CUDA(?:Toolkit)?: .*version "|[/\\](?:cuda[-/]|CUDA[/\\]v))([0-9]{1,2}\.[0-9])"#,
    ),
    (
        "rocm",
        r"HIP compiler identification is Clang|Found (?:HIP|hip|ROCm|hipconfig):|hip::amdhip64 is SHARED|HIP and hipBLAS found|(?:HIP|ROCm)[ _](?i:version):? [0-9]|AMD clang version|when compiling for gfx|/rocm[0-9.-]*/\S*(?:include|cmake)/\S+:[0-9]+|Check for working \w+ compiler: \S*(?:rocm|hipcc)\S* - (?:works|skipped)",
        r"(?:/rocm[-/]|(?:HIP|ROCm)[ _](?i:version):? |ROCm[/\\])([0-9]{1,2}\.[0-9])",
    ),
    (
        "oneapi",
        r"compiler identification is IntelLLVM|oneAPI DPC\+\+/C\+\+ Compiler|^(?:icpx|icx|dpcpp): (?:error|warning|remark)|oneAPI environment initialized|sycl::_V1::|/oneapi/compiler/\S+%place%",
        r"(?:identification is IntelLLVM |/oneapi/compiler/)(20[0-9]{2}\.[0-9])",
    ),
];

static SIGNS: LazyLock<Vec<(&str, Pattern, Pattern)>> = LazyLock::new(|| {
    let compile = |text: &str| Pattern::built_in(&LogPattern(text.to_owned()));
    TOOLKITS.iter().map(|(name, used, release)| (*name, compile(used), compile(release))).collect()
});

/// Captures a component that was found, that printed its version or its own error, or that has an
/// error in its header.
static COMPONENT_IN_USE: LazyLock<Pattern> = LazyLock::new(|| {
    let forms = [
        r"^[^\w\n]*(?:Found|Using) (%component%\w*)",
        r"^[^\w\n]*(%component%\w*):? (?:found|detected)\b",
        r"\b(%component%) (?i:version):? [0-9]",
        r"\b(%component%)(?:_STATUS_[A-Z]| (?:WARN|INFO)\b| error in:|[A-Z][a-z]+Error\b)",
        r"/include/(%component%)[\w/.-]*%place%",
    ];
    Pattern::built_in(&LogPattern(format!("(?:{}).*", forms.join("|"))))
});

/// Matches the end of a line such as `Using NCCL: OFF`.
static SWITCHED_OFF: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)(?:[ :=](?:off|false|no|0|none|disabled)|notfound|not found)\W*$")
        .expect("a valid pattern")
});

/// The facts in a log. Each is read on first use, as most rules need none.
pub(crate) struct Shown<'a> {
    log: &'a str,
    error: Option<&'a Diagnostic>,
    scene: &'a FailureContext,
    /// The toolkits and components that the log shows in use.
    in_use: OnceCell<HashSet<String>>,
    /// The release that the log shows for each of `SIGNS`.
    releases: [OnceCell<Option<String>>; TOOLKITS.len()],
    settings: OnceCell<Settings>,
}

impl<'a> Shown<'a> {
    pub(crate) fn new(
        log: &'a str,
        error: Option<&'a Diagnostic>,
        scene: &'a FailureContext,
    ) -> Self {
        let (in_use, releases, settings) = Default::default();
        Self { log, error, scene, in_use, releases, settings }
    }

    /// Whether the log or the cell's disk shows that the toolkit or component `name` is installed.
    pub(crate) fn has(&self, name: &str) -> bool {
        // CCCL's libraries come with CUDA.
        let is_bundled =
            ["cccl", "thrust", "cub", "libcudacxx"].contains(&name.to_lowercase().as_str());
        let name = if is_bundled { "cuda".to_owned() } else { plain_name(name) };
        let is_whole = |own: &Installation| own.include.is_some() || own.compiler.is_some();
        Installation::best(&self.scene.facts.on_disk, &name).is_some_and(is_whole)
            || self.in_use.get_or_init(|| in_use(self.log.as_bytes())).contains(&name)
    }

    pub(crate) fn has_a_toolkit(&self) -> bool {
        TOOLKITS.iter().any(|(name, ..)| self.has(name))
    }

    /// Returns the release of `toolkit` that the build used, as a major and a minor number. Returns
    /// None if the log shows no release, or several.
    pub(crate) fn release(&self, toolkit: &str) -> Option<Version> {
        let installed = Installation::best(&self.scene.facts.on_disk, toolkit);
        let (at, (.., release)) = SIGNS.iter().find_position(|(name, ..)| *name == toolkit)?;
        let logged = || {
            let all = release.exact().captures_iter(self.log.as_bytes());
            let release = all.map(|found| found[1].to_vec()).all_equal_value().ok()?;
            String::from_utf8(release).ok()
        };
        let text = installed
            .and_then(|own| own.version.as_ref())
            .map(ToString::to_string)
            .or_else(|| self.releases[at].get_or_init(logged).clone())?;
        text.split('.').take(2).join(".").parse().ok()
    }

    /// Returns two prefixes of one toolkit, if the first error involves both.
    pub(crate) fn two_prefixes(&self) -> Option<[String; 2]> {
        prefixes::two_of(&self.log[self.error?.whole()], self.log)
    }

    /// Whether `advice` names a setting that the build was already given.
    pub(crate) fn has_setting_of(&self, advice: &str) -> bool {
        self.settings().has_any_in(advice)
    }

    /// Whether the build was already given everything that `change` would set.
    pub(crate) fn has_all_of(&self, change: &Change) -> bool {
        let env = change.env.iter().map(|(name, value)| format!("{name}={value}"));
        let mut settings = change.options.iter().map(ToString::to_string).chain(env);
        change.is_in_place() && settings.all(|setting| self.settings().has(&setting))
    }

    fn settings(&self) -> &Settings {
        self.settings.get_or_init(|| {
            let failed = self.error.map_or("", |error| &self.log[error.context.clone()]);
            Settings::new([self.scene.command.as_str(), self.log], failed)
        })
    }
}

fn in_use(log: &[u8]) -> HashSet<String> {
    let lines = COMPONENT_IN_USE.exact().captures_iter(log);
    let lines = lines.filter(|found| !SWITCHED_OFF.is_match(&found[0]));
    let names = lines.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_bytes()));
    let components = names.unique().map(|name| plain_name(&String::from_utf8_lossy(name)));
    let toolkits = SIGNS.iter().filter(|(_, used, _)| used.exact().is_match(log));
    components.chain(toolkits.map(|(name, ..)| (*name).to_owned())).collect()
}

/// Returns kernelyard's name for the toolkit or component that `name` refers to.
fn plain_name(name: &str) -> String {
    Part::meant_by(name).map_or_else(|| name.to_lowercase(), |part| part.name.to_owned())
}

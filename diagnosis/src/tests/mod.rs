//! Tests the rules on the real tool output in `logs/`. Each log's folder is named after the cause
//! that the log must be given.

mod advice;
mod facts;
mod first_error;
mod index;
mod report;

use std::{fs, path::Path};

use itertools::Itertools;
use kernelyard_matrix::Rule;
use kernelyard_model::{Cause, Diagnosis, recipes::RECIPES};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Log, RuleSet, rule_set::Runs, tidy::Text};

fn explain(log: &str) -> Diagnosis {
    let rule_set = RuleSet::new([]);
    let mut reader = Log::new(&rule_set);
    reader.feed(log.as_bytes());
    reader.explain().unwrap()
}

/// Returns the name, the expected cause and the text of each log.
fn real_logs() -> Vec<(String, Cause, String)> {
    let list =
        |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("logs");
    let paths = list(&root).filter(|path| path.is_dir()).flat_map(|folder| list(&folder));
    let read = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().with_extension("").display().to_string();
        let cause = name.split('/').next().unwrap().parse().unwrap();
        (name, cause, fs::read_to_string(path).unwrap())
    };
    paths.map(read).collect()
}

#[track_caller]
fn assert_all_right(logs: impl IntoIterator<Item = (String, Cause, String)>) {
    let wrong = logs.into_iter().filter_map(|(name, cause, log)| {
        let Diagnosis { cause: given, rule, summary, .. } = explain(&log);
        (given != cause).then(|| format!("{name}: {given} by {rule}: {summary}"))
    });
    let wrong = wrong.collect_vec();
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn real_logs_get_their_causes() {
    assert_all_right(real_logs());
}

#[test]
fn real_logs_are_summed_up() {
    let line = |(name, _, log): (String, Cause, String)| {
        let Diagnosis { rule, summary, evidence, .. } = explain(&log);
        format!(
            "{name}\n  {rule}: {summary}\n  | {}",
            evidence.first().map_or("", |first| first.trim())
        )
    };
    insta::assert_snapshot!(real_logs().into_iter().map(line).join("\n"));
}

/// The snapshot lists the reports that are not diagnosed as labelled, so a change that adds one
/// shows.
#[test]
fn public_reports_keep_their_diagnoses() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("reports");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let reports =
        files.flat_map(|path| report::Report::all_in(&fs::read_to_string(path).unwrap()).unwrap());
    let misses = reports.filter_map(|report| {
        let diagnosis = explain(&report.log);
        assert!(!report.is_misled_by(&diagnosis), "{}: {:?}", report.id, diagnosis.remedy);
        let cause = (!report.accepts(diagnosis.cause))
            .then(|| format!(" is {}, not {}", report.cause, diagnosis.cause));
        let quote = (!report.is_quoted_by(&diagnosis)).then(|| " is not quoted".to_owned());
        Some(format!("{}{}", report.id, cause.or(quote)?))
    });
    insta::assert_snapshot!(misses.collect_vec().join("\n"));
}

#[test]
fn every_rule_is_shown_by_a_log_or_has_examples_that_it_explains() {
    let rule_set = RuleSet::new([]);
    let entries = &rule_set.rule_groups()[1].entries;
    assert_eq!(entries.iter().map(|entry| &entry.rule.name).duplicates().collect_vec(), [""; 0]);
    let shown = real_logs().into_iter().map(|(.., log)| explain(&log).rule).collect_vec();
    let mut faults = Vec::new();
    for entry in entries {
        let rule = &entry.rule;
        let wanted = if rule.cause == Cause::None { "none" } else { &rule.name };
        for example in &rule.examples {
            let given = explain(example).rule;
            faults.extend((given != wanted).then(|| format!("{wanted}, not {given}: {example}")));
        }
        // Rules that depend on facts are tested with those facts, in `facts`.
        let needs_facts = rule.when.axes().next().is_some() || !rule.on_disk.is_empty();
        if rule.examples.is_empty() && !shown.contains(&rule.name) && !needs_facts {
            faults.push(format!("{} has no example", rule.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_remedy_or_cure_names_a_component_that_does_not_exist() {
    let listed = crate::tidy::pattern(r#"components = \["([^"]*)"#);
    let named = |remedy: &str| {
        listed.captures_iter(remedy).map(|captures| captures[1].to_owned()).collect_vec()
    };
    let rule_set = RuleSet::new([]);
    let rules = rule_set.rule_groups()[1].entries.iter().map(|entry| &entry.rule).collect_vec();
    for rule in &rules {
        let cures = rule.cures.iter().flat_map(|cure| cure.components.clone());
        for name in cures.chain(named(&rule.remedy.join(" "))) {
            let is_sure = name.starts_with('{') || RECIPES.components.contains_key(&name);
            assert!(is_sure, "{}: {name}", rule.name);
        }
    }
    // Each of these headers has a toolkit's name in it, but belongs to no component.
    let strays = ["helper_cuda.h", "cuda/std/span", "hipsolver/hipsolver.h", "rocm_smi/rocm_smi.h"]
        .map(|header| format!("a.cu:1:10: fatal error: {header}: No such file or directory"));
    let examples = rules.iter().flat_map(|rule| rule.examples.clone());
    for log in real_logs().into_iter().map(|(.., log)| log).chain(examples).chain(strays) {
        let Diagnosis { remedy, cures, .. } = explain(&log);
        let cures = cures.into_iter().flat_map(|cure| cure.change.components);
        for name in cures.chain(named(&remedy.unwrap_or_default())) {
            assert!(RECIPES.components.contains_key(&name), "{name}: {log}");
        }
    }
}

#[test]
fn a_missing_header_of_any_cuda_component_is_cured_by_it() {
    for (name, component) in RECIPES
        .components
        .iter()
        .filter(|(_, component)| component.toolkit == "cuda" && component.program.is_none())
    {
        let header = &component.hints.headers[0];
        let log = format!("a.cu:1:10: fatal error: {header}: No such file or directory");
        let cures = explain(&log).cures.into_iter().flat_map(|cure| cure.change.components);
        assert_eq!(cures.collect_vec(), [name.as_str()], "{header}");
    }
}

#[test]
fn a_summary_runs_on_to_the_end_of_its_sentence() {
    let summary = |text| explain(&format!("CMake Error at x:1 (odd):\n{text}")).summary;
    assert_eq!(summary("  It is odd.  It was.  Please set A.  It is."), "It is odd. Please set A.");
    assert_eq!(summary("  The tool:\n\n    /a\n\n  is odd.  Mend it."), "The tool: /a is odd.");
    assert_eq!(summary("  The tool\n\n    /a\n\n  is odd."), "The tool /a is odd.");
    assert_eq!(summary("  It is odd:\n\n    /a\n\n  Mend it."), "It is odd: /a");
    assert_eq!(summary("      It is odd.     Do this:\n       mend"), "It is odd.");
    assert_eq!(explain("CMake Error: It is odd:\n  /a").summary, "It is odd: /a");
}

type Mangling = fn(&str) -> String;

/// Returns the ways in which CI systems, terminals and pasting alter a log.
fn manglings() -> Vec<(&'static str, Mangling)> {
    fn each(log: &str, change: impl Fn(&str) -> String) -> String {
        log.lines().map(change).join("\n")
    }
    fn cut(line: &str, width: usize) -> String {
        line.chars().chunks(width).into_iter().map(String::from_iter).join("\n")
    }
    fn wrap(line: &str) -> String {
        let mut lines = vec![String::new()];
        for word in line.split_inclusive(' ') {
            if lines.last().is_some_and(|last| !last.is_empty() && last.len() + word.len() > 80) {
                lines.push(String::new());
            }
            lines.last_mut().unwrap().push_str(word);
        }
        lines.iter().map(|line| line.trim_end()).join("\n")
    }
    vec![
        ("CRLF", |log| log.replace('\n', "\r\n")),
        ("colours", |log| {
            each(log, |line| {
                format!(
                    "\x1b[1m{}\x1b[0m",
                    line.replace("error", "\x1b[01;31m\x1b[Kerror\x1b[m\x1b[K")
                )
            })
        }),
        ("lost escapes", |log| each(log, |line| format!("[91m{line}[0m"))),
        ("time stamps", |log| each(log, |line| format!("2026-03-04T05:06:07.1234567Z {line}"))),
        ("Jenkins", |log| each(log, |line| format!("[12:01:02] {line}"))),
        ("BuildKit", |log| each(log, |line| format!("#12 34.56 {line}"))),
        ("BuildKit in CI", |log| {
            each(log, |line| format!("2026-03-04T05:06:07.1Z #7 1.234 {line}\r"))
        }),
        ("pip", |log| each(log, |line| format!("      {line}"))),
        ("Nix", |log| each(log, |line| format!("solver> {line}"))),
        ("Spack", |log| {
            each(log, |line| {
                format!("     {:<7}{}", 123, cut(line, 100).replace('\n', "\n            "))
            })
        }),
        ("quoted", |log| each(log, |line| format!("> {line}"))),
        ("no indentation", |log| each(log, |line| line.trim().to_owned())),
        ("cut at 80", |log| each(log, |line| cut(line, 80))),
        ("cut at 120", |log| each(log, |line| cut(line, 120))),
        ("wrapped", |log| each(log, wrap)),
    ]
}

#[test]
fn the_cause_survives_colours_prefixes_and_wrapping() {
    let logs = real_logs().into_iter().cartesian_product(manglings());
    assert_all_right(logs.map(|((name, cause, log), (how, mangle))| {
        (format!("{name}, {how}"), cause, mangle(&log))
    }));
}

#[test]
fn every_pattern_is_valid_and_the_sieve_stops_none_that_matches() {
    let rule_set = RuleSet::new([]);
    let entries = &rule_set.rule_groups()[1].entries;
    let examples = entries.iter().flat_map(|entry| entry.rule.examples.clone());
    let logs = real_logs().into_iter().map(|(.., log)| log).chain(examples);
    let logs = logs.map(|log| (Runs::of(log.as_bytes()), log)).collect_vec();
    for entry in entries {
        let all = [&entry.patterns, &entry.also, &entry.unless].into_iter().flatten();
        for pattern in all.chain(&entry.until) {
            let (exact, name) = (pattern.exact(), &entry.rule.name);
            for (runs, log) in &logs {
                assert!(
                    pattern.may_match(runs) || !exact.is_match(log.as_bytes()),
                    "{name}: {log}"
                );
            }
        }
    }
}

#[test]
fn a_projects_pattern_may_use_any_syntax() {
    for pattern in [
        r"(?i)LICEN[cs]E expired",
        r"\x6cicence\s+expired",
        r"licen[]c]e (?P<how>exp\w+?)",
        r"[[:alpha:]]{7} (?:has )*expired{1,2}",
        r"\<licence\> (?:very|)(?:long )?expired",
    ] {
        let rule = format!("name = 'own'\ncause = 'unknown'\npatterns = ['{pattern}']");
        let rule_set = RuleSet::new([toml::from_str::<Rule>(&rule).unwrap()]);
        let mut reader = Log::new(&rule_set);
        reader.feed(b"the licence expired today");
        assert_eq!(reader.explain().unwrap().rule, "own", "{pattern}");
    }
}

const ERROR: &str = "nvcc fatal   : Unsupported gpu architecture 'compute_35'\n";
const NOISE: &str = "\
-- Looking for pthread_create - not found
-- Could NOT find NCCL (missing: NCCL_LIBRARY)
CMake Warning at CMakeLists.txt:9 (message):
  cuDNN was not found.

pool.cu:8:5: warning: 'cudaThreadExit' is deprecated
    8 |     puts(\"CUDA error: out of memory\"); cudaThreadExit();
";
const CASCADE: &str = "\
/usr/bin/ld: cannot find -lcudnn
main.cpp:(.text+0x1b): undefined reference to `solve()'
make: *** [Makefile:4: all] Error 1
";

#[test]
fn the_first_real_error_counts_and_not_the_noise_or_the_cascade() {
    assert_eq!(explain(NOISE).cause, Cause::None);
    let diagnosis = explain(&[NOISE, ERROR, CASCADE].concat());
    assert_eq!(diagnosis.cause, Cause::ArchUnsupported);
    assert_eq!(diagnosis.evidence[0], ERROR.trim_end());
}

#[test]
fn an_error_is_found_in_the_middle_of_a_log_far_larger_than_what_is_kept() {
    let half = "\x1b[32m[ 50%] Building CUDA object CMakeFiles/app.dir/main.cu.o\x1b[0m\r\n"
        .repeat(150_000);
    let (rule_set, log) = (RuleSet::new([]), [&half, ERROR, &half, CASCADE].concat());
    let read = || {
        let mut reader = Log::new(&rule_set);
        log.as_bytes().chunks(4093).for_each(|piece| reader.feed(piece));
        reader
    };
    assert_eq!(read().explain().unwrap().cause, Cause::ArchUnsupported);
    assert!(read().into_string().len() < log.len() / 10);
}

#[test]
fn a_crlf_is_one_line_end_wherever_the_log_is_cut() {
    let (rule_set, log) = (RuleSet::new([]), "a line\n".repeat(5000));
    let [with_crlf, clean] = [log.replace('\n', "\r\n"), log].map(|log| {
        let mut reader = Log::new(&rule_set);
        log.bytes().for_each(|byte| reader.feed(&[byte]));
        Text::pasted(&reader.into_string()).lines
    });
    assert!(with_crlf == clean);
}

#[test]
fn a_log_cut_short_is_never_blamed_on_its_noise() {
    let log = [NOISE, ERROR, CASCADE].concat();
    for end in 1..log.len() {
        let cause = explain(&log[..end]).cause;
        let is_whole = end >= NOISE.len() + ERROR.len();
        let is_open = !is_whole && matches!(cause, Cause::None | Cause::Unknown);
        assert!(cause == Cause::ArchUnsupported || is_open, "{cause}: {}", &log[..end]);
    }
}

/// Generates random bytes, mixed with strings that the log reader and the rules look for.
fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
    const MARKS: [&str; 21] = [
        "\nKeyError: ",
        "\nFAILED: ",
        "\nE    ",
        "During handling of the above exception",
        "\nsh: 1: é: not found",
        "\n",
        "\r",
        "\x1b[",
        "\x1b]",
        "  ",
        "é",
        "错误：",
        "\u{a0}",
        "#1 ",
        "     12    ",
        "-- ",
        "CMake Error at x (message):",
        "a.cu(1): error: ",
        ERROR,
        NOISE,
        CASCADE,
    ];
    let mark = (prop::sample::select(&MARKS), 1..4_usize)
        .prop_map(|(text, times)| text.repeat(times).into_bytes());
    let wide = (1..150_usize).prop_map(|times| "à".repeat(times).into_bytes());
    let piece = prop_oneof![4 => mark, 1 => wide, 1 => prop::collection::vec(any::<u8>(), 0..40)];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_evidence_that_is_fit_for_a_terminal(bytes in any_bytes()) {
        let rule_set = RuleSet::new([]);
        let mut reader = Log::new(&rule_set);
        reader.feed(&bytes);
        for line in reader.explain().into_iter().flat_map(|diagnosis| diagnosis.evidence) {
            prop_assert!(line.chars().count() <= 1001, "{line}");
            prop_assert!(!line.contains(|c: char| c.is_control() && c != '\t'), "{line:?}");
        }
    }
}

//! Tests surveys on simulated projects, with the releases that the built-in sources state.

use itertools::Itertools;
use kernelyard_matrix::{Choice, MatrixFile, PinnedFile, Selector, Widening};
use kernelyard_model::{Axes, Cause, Cell, Check, Diagnosis, RunId, Verdict};
use kernelyard_reports::{ClaimVerdict, Conclusions, Mark, PublishedMap, SupportMap};

use super::{
    Minimum, Survey,
    simulation::{Project, play},
};
use crate::{
    Answer, Assessment, Expectation, Pivot, Purpose, TrialResult, standing_map, tests::pinned,
};

const FILE: &str = "[axes]\ncmake = ['3.28']\ntoolkit = ['cuda-12.9']\ncompiler = ['gcc-12']";
const CUDA: &str = "toolkit>=12,<13.3";

/// Each fault has the cells that it breaks, its check and its cause. Without a cause, it is an error.
type Faults<'a> = [(&'a str, Check, Option<Cause>)];

const USUAL: [(&str, Check, Option<Cause>); 3] = [
    ("cmake<3.18", Check::Discover, Some(Cause::CmakeTooOld)),
    ("cmake=3.25.0", Check::Discover, Some(Cause::ComponentMissing)),
    ("toolkit<12.4 compiler>=13", Check::Compile, Some(Cause::HostCompilerUnsupported)),
];

fn survey(file: &PinnedFile, only: &str) -> Survey {
    let widening = Widening { selector: only.parse().unwrap(), ..Widening::default() };
    Survey::new(file, "", &widening).unwrap()
}

fn fault(faults: &Faults, cell: &Axes) -> Option<(Check, Option<Diagnosis>)> {
    let cell = Cell::new(cell.clone(), cell.clone());
    let (_, check, cause) = faults
        .iter()
        .sorted_by_key(|own| own.1.depth())
        .find(|(when, ..)| when.parse::<Selector>().unwrap().matches(&cell))?;
    Some((*check, cause.map(|cause| Diagnosis::plain(cause, "it breaks", Vec::new()))))
}

fn run(file: &PinnedFile, survey: Survey, faults: &Faults) -> (Answer, Vec<TrialResult>) {
    play(file, survey, 4, |cell, _| fault(faults, cell))
}

fn map_of(text: &str, only: &str, faults: &Faults) -> PublishedMap {
    let file = pinned(text);
    published(run(&file, survey(&file, only), faults).0.conclusions)
}

fn published(conclusions: Conclusions) -> PublishedMap {
    let (plan, commit, dirty, submitted_at) = Default::default();
    let support = conclusions.support.unwrap();
    PublishedMap {
        project: "saxpy".into(),
        id: RunId(1),
        plan,
        commit,
        dirty,
        submitted_at,
        support,
    }
}

fn statement(map: &PublishedMap) -> &str {
    map.support.statement.as_deref().unwrap()
}

#[test]
fn simulated_maps_are_exact() {
    for seed in 500..504 {
        let score = Project::random(seed).score(4);
        assert_eq!(score.wrong, 0, "seed {seed}");
        assert!(score.builds * 20 <= score.cells, "seed {seed}");
    }
}

#[test]
fn a_floor_a_hole_and_an_interaction_are_put_into_words_and_shown_by_two_cells() {
    let file = pinned(FILE);
    let (answer, trials) = run(&file, survey(&file, CUDA), &USUAL);
    let map = published(answer.conclusions);
    assert_eq!(
        statement(&map),
        "CMake 3.18 or newer, except 3.25.0; CUDA 12.0 to 13.2; gcc 9.5.0 to 15.2.0; with CUDA before 12.4, gcc 12 or older"
    );
    let SupportMap { limits, random_checks, axes, guard_plan, .. } = &map.support;
    let titles = limits.iter().map(|limit| limit.title.as_str()).collect_vec();
    assert_eq!(
        titles,
        ["CMake before 3.18", "CMake 3.25.0", "CUDA before 12.4 with gcc 13 or newer"]
    );
    for limit in limits {
        let pairs = limit.failed.axes.values().zip(limit.passed.as_ref().unwrap().axes.values());
        assert_eq!(pairs.filter(|(failed, passed)| failed != passed).count(), 1, "{limit:?}");
    }
    assert_eq!([random_checks.drawn, random_checks.agreed], [20, 20]);
    assert!(axes.iter().flat_map(|axis| &axis.values).all(|value| value.works.is_some()));
    let first_whole = trials.iter().position(|trial| trial.purpose != Purpose::Configure).unwrap();
    assert!(first_whole >= axes[0].values.len());
    assert!(trials[..first_whole].iter().all(|trial| trial.result.checks.len() == 1));

    // The plan passes, leaves the default plan as it was, and fails if any limit grows by one release.
    let pasted = MatrixFile::parse(&format!("{FILE}\n{}", guard_plan.as_ref().unwrap())).unwrap();
    let cells = |plan: Option<&str>| {
        let choice = Choice { plan: plan.map(str::to_owned), ..Choice::default() };
        pasted.expand(&choice, &file.supply()).unwrap().cells
    };
    let guards = cells(Some("boundaries"));
    assert!(guards.len() <= 8 && cells(None).len() == 1);
    assert!(guards.iter().all(|planned| fault(&USUAL, &planned.cell.axes).is_none()));
    for wider in [
        "cmake<=3.18.0",
        "cmake=3.25.2",
        "toolkit<=12.4 compiler>=13",
        "toolkit<12.4 compiler>=12.4",
    ] {
        assert!(
            guards.iter().any(|planned| wider.parse::<Selector>().unwrap().matches(&planned.cell)),
            "{wider}"
        );
    }
}

#[test]
fn a_staircase_of_one_cause_and_the_files_own_axes_and_exclusions_are_stated() {
    let text = format!(
        "{FILE}\nprobe = ['a', 'b', 'c']\n[discover]\noptions = ['${{probe}}']\n\
         [[exclude]]\nwhen = {{ cmake = '>3.22.0,<3.22.2' }}\nreason = 'it is broken'\n\
         [[exclude]]\nwhen = {{ probe = 'b', toolkit = '>=13' }}\nreason = 'b is old'"
    );
    let too_new = Some(Cause::HostCompilerUnsupported);
    let faults = [
        ("toolkit<12.4 compiler>=13", Check::Discover, too_new),
        ("toolkit<13 compiler>=15", Check::Discover, too_new),
        ("probe=c", Check::Compile, Some(Cause::SourceError)),
    ];
    assert_eq!(
        statement(&map_of(&text, &format!("{CUDA} cmake>=3.22,<3.24"), &faults)),
        "CMake 3.22.0 to 3.23.3, except 3.22.1; CUDA 12.0 to 13.2; gcc 9.5.0 to 15.2.0; not probe c; \
         with CUDA before 12.4, gcc 12 or older; with CUDA before 13.0, gcc 14 or older; with probe b, CUDA 12.9 or older"
    );
}

#[test]
fn a_release_that_gives_no_result_is_neither_supported_nor_blamed() {
    let file = pinned(FILE);
    let faults = [("toolkit=cuda-12.0,cuda-12.9", Check::Discover, None)];
    let (answer, trials) = run(&file, survey(&file, &format!("{CUDA} cmake>=4")), &faults);
    let skipped = answer.conclusions.skipped.iter().map(|own| own.value.as_str()).collect_vec();
    assert_eq!(skipped, ["toolkit=cuda-12.0", "toolkit=cuda-12.9"]);
    assert!(trials.iter().filter(|trial| !trial.result.is_sound()).count() <= 8);
    assert_eq!(answer.conclusions.findings, []);
    assert!(
        statement(&published(answer.conclusions)).contains("CUDA 12.4 to 13.2 (12.9 not tried)")
    );

    let (answer, trials) = run(&file, survey(&file, CUDA), &[("", Check::Discover, None)]);
    assert_eq!(answer.verdict, Verdict::Inconclusive);
    assert!(trials.len() <= 16);
}

#[test]
fn a_project_that_never_builds_has_no_statement() {
    let map = map_of(
        FILE,
        &format!("{CUDA} cmake>=4"),
        &[("", Check::Compile, Some(Cause::SourceError))],
    );
    assert_eq!((map.support.statement, &map.support.limits[0].title[..]), (None, "every set-up"));
}

#[test]
fn a_budget_stops_the_survey_and_the_next_one_continues() {
    let file = pinned(FILE);
    let (first, trials) =
        run(&file, Survey { max_builds: Some(30), ..survey(&file, CUDA) }, &USUAL);
    assert_eq!(first.conclusions.builds, 30);
    assert!(first.conclusions.findings.iter().all(|finding| !finding.confirmed));
    let first = published(first.conclusions);
    assert_eq!(first.support.through, Check::Discover);

    let mut second = survey(&file, CUDA);
    second.remember(
        &file,
        &first.run(),
        &trials.iter().map(|trial| trial.result.clone()).collect_vec(),
    );
    let (second, more) = run(&file, second, &USUAL);
    assert!(more.iter().all(|again| trials.iter().all(|trial| trial.key != again.key)));
    assert_eq!(second.conclusions.reused, 30);
    assert_eq!(statement(&published(second.conclusions)), statement(&map_of(FILE, CUDA, &USUAL)));
}

#[test]
fn minimums_are_found_too_low_too_high_or_right() {
    let judge = |value: &str, faults: &Faults| {
        let (file, refused) = (pinned(FILE), format!("cmake<{value}"));
        let lowered_source = Some("lowered".to_owned());
        let minimum = Minimum {
            axis: "cmake".into(),
            value: value.into(),
            file: "CMakeLists.txt".into(),
            lowered_source,
        };
        let survey = Survey {
            minimums: vec![minimum],
            ..survey(&file, &format!("{CUDA} cmake<3.23 compiler=gcc-11"))
        };
        let (answer, _) = play(&file, survey, 4, |cell, source| {
            let guard = [(refused.as_str(), Check::Discover, Some(Cause::Unknown))];
            fault(&guard, cell).filter(|_| source.is_empty()).or_else(|| fault(faults, cell))
        });
        let claim = published(answer.conclusions).support.claims.remove(0);
        (claim.verdict, claim.works_from.unwrap_or_default())
    };
    assert_eq!(judge("3.10", &USUAL), (ClaimVerdict::TooLow, "3.18.0".into()));
    assert_eq!(judge("3.18", &USUAL), (ClaimVerdict::Holds, String::new()));
    assert_eq!(judge("3.22", &USUAL), (ClaimVerdict::TooHigh, "3.18.0".into()));
    assert_eq!(judge("3.2", &[]), (ClaimVerdict::Untested, String::new()));
    let with_cuda_13 = [("cmake<3.20 toolkit>=13", Check::Discover, Some(Cause::CmakeTooOld))];
    assert_eq!(judge("3.18", &with_cuda_13), (ClaimVerdict::TooLow, "3.20.2".into()));
}

#[test]
fn only_new_releases_are_tried_and_the_first_that_breaks_is_reported() {
    let before = map_of(FILE, CUDA, &USUAL);
    let mut file = pinned(FILE);
    let releases = ["4.8.0", "4.9.0rc1", "4.9.0rc2", "4.7.0rc1"].map(|text| text.parse().unwrap());
    file.catalogue.as_mut().unwrap().insert("cmake".into(), releases.into());
    assert_eq!(file.planner().unwrap().pin("cmake", "latest").unwrap(), "4.8.0");
    let again = |faults: &Faults| {
        let widening = Widening {
            selector: CUDA.parse().unwrap(),
            has_candidates: true,
            ..Widening::default()
        };
        let mut survey = Survey::new(&file, "", &widening).unwrap();
        survey.continue_from(vec![before.clone()]);
        run(&file, survey, &[&USUAL[..], faults].concat())
    };
    let tried = |trials: &[TrialResult]| {
        trials
            .iter()
            .map(|trial| trial.result.cell.axes["cmake"].clone())
            .sorted()
            .dedup()
            .join(" ")
    };

    let (answer, trials) = again(&[]);
    assert_eq!(
        (answer.verdict, tried(&trials).as_str()),
        (Verdict::Pass, "4.8.0 4.9.0rc1 4.9.0rc2")
    );
    assert_eq!(statement(&published(answer.conclusions)), statement(&before));

    let (answer, trials) = again(&[("cmake>=4.9", Check::Discover, Some(Cause::CmakeTooNew))]);
    let breaks =
        answer.conclusions.boundaries.iter().map(|own| [&own.before, &own.after]).collect_vec();
    assert_eq!(breaks, [["CMake 4.8.0", "CMake 4.9.0rc1"]]);
    assert_eq!(
        (answer.verdict, tried(&trials).as_str()),
        (Verdict::Fail, "4.8.0 4.9.0rc1 4.9.0rc2")
    );

    // A commit that breaks older releases too is not the fault of the new ones.
    let (answer, _) = again(&[("cmake>=4", Check::Compile, Some(Cause::SourceError))]);
    assert_eq!((answer.verdict, &answer.conclusions.boundaries[..]), (Verdict::Pass, &[][..]));
    assert!(
        statement(&published(answer.conclusions)).starts_with("CMake 3.18 to 3.31, except 3.25.0;")
    );

    // The failure of the old floor comes back, with only some compilers.
    let (answer, _) =
        again(&[("cmake>=4.8 compiler<10", Check::Discover, Some(Cause::CmakeTooOld))]);
    let [first] = &answer.conclusions.boundaries[..] else {
        panic!("{:?}", answer.conclusions.boundaries)
    };
    assert_eq!(
        [&first.before, &first.after, &first.summary],
        ["CMake 4.5.1", "CMake 4.8.0", "with gcc before 10, it breaks"]
    );

    let (answer, _) = again(&[("cmake=4.8.0", Check::Discover, None)]);
    assert_eq!(answer.verdict, Verdict::Inconclusive);
}

#[test]
fn a_map_answers_for_releases_that_it_has_not_tried_only_where_their_neighbours_agree() {
    let map = map_of(FILE, CUDA, &USUAL);
    let ask = |only: &str| {
        let pivot = Pivot {
            only: format!("{only} toolkit=cuda-12.4 compiler=gcc-11.2.0").parse().unwrap(),
            ..Pivot::default()
        };
        let example = pivot.table_of_map(&map).unwrap()?.squares.remove(0).example;
        assert_eq!(example.outcome, Mark::Expected);
        let inference = example.inference.unwrap();
        assert!(!inference.from.is_empty());
        Some((inference.works, inference.confirm))
    };
    let confirm = "kernelyard survey --where cmake=3.22.6 --where toolkit=cuda-12.4 --where compiler=gcc-11.4.0";
    assert_eq!(ask("cmake=3.22.9"), Some((true, confirm.to_owned())));
    let works = ["3.19.0", "3.2.0", "3.17.9", "3.25.1", "9.0.0"]
        .map(|version| ask(&format!("cmake={version}")).map(|own| own.0));
    assert_eq!(works, [Some(true), Some(false), Some(false), None, None]);

    let sparse = map_of(FILE, &format!("{CUDA} cmake>=4 compiler=gcc-9,gcc-12.4.0"), &[]);
    let only = "cmake=4.0.0 toolkit=cuda-12.4 compiler=gcc-12.3.0".parse().unwrap();
    let table = Pivot { only, ..Pivot::default() }.table_of_map(&sparse).unwrap().unwrap();
    assert_eq!((table.squares[0].outcome, table.squares[0].failing), (Mark::Expected, 0));
}

#[test]
fn a_machine_gets_the_cause_and_the_smallest_change() {
    let map = map_of(FILE, CUDA, &USUAL);
    let assess = |tools: &[(&'static str, &str)]| {
        let installed = tools.iter().map(|&(axis, value)| (axis, value.to_owned())).collect_vec();
        let Assessment { expectation, cause, advice, .. } =
            Assessment::new(&map, &installed, &Selector::default()).unwrap();
        (expectation, cause, advice.unwrap_or_default())
    };
    let (cmake, gcc, cuda) =
        (("cmake", "3.22.1"), ("compiler", "gcc-13.2.0"), ("toolkit", "cuda-12.0.140"));
    let newer = ("toolkit", "cuda-12.9.86");
    let too_new = Some(Cause::HostCompilerUnsupported);
    assert_eq!(assess(&[cmake, gcc, newer]), (Expectation::Works, None, String::new()));
    assert_eq!(assess(&[cmake, gcc, cuda]), (Expectation::Fails, too_new, "gcc 12.4.0".into()));
    assert_eq!(assess(&[cmake, gcc, cuda, newer]).2, "CUDA 12.9, which is installed here");
    assert_eq!(assess(&[("cmake", "3.16.3"), gcc, cuda]).2, "CMake 3.18.0 and gcc 12.4.0");
    assert_eq!(assess(&[cmake, gcc]), (Expectation::Fails, None, "CUDA 13.2".into()));
    assert_eq!(assess(&[cmake, ("compiler", "clang-18.1.8"), newer]).0, Expectation::Unknown);
}

#[test]
fn a_new_release_is_not_blamed_for_an_old_ceiling_or_for_a_commit_behind_one() {
    let ceiling = ("cmake>=4.5", Check::Discover, Some(Cause::CmakeTooNew));
    let (only, mut file) = (format!("{CUDA} cmake>=4"), pinned(FILE));
    let before = map_of(FILE, &only, &[ceiling]);
    file.catalogue.as_mut().unwrap().insert("cmake".into(), vec![[4, 8, 0].into()]);
    let again = |faults: &Faults| {
        let mut survey = survey(&file, &only);
        survey.continue_from(vec![before.clone()]);
        let (answer, _) = run(&file, survey, faults);
        assert_eq!(answer.conclusions.boundaries, []);
        published(answer.conclusions).support.statement
    };
    assert_eq!(again(&[ceiling]), before.support.statement);
    assert_eq!(again(&[("", Check::Discover, Some(Cause::SourceError))]), None);
}

#[test]
fn a_partial_survey_adds_its_results_to_a_wider_map() {
    let whole = map_of(FILE, CUDA, &USUAL);
    let part =
        |only: &str, faults: &Faults| PublishedMap { id: RunId(2), ..map_of(FILE, only, faults) };
    let narrow = part("cmake=3.24.3,3.26.0 toolkit=cuda-12.9 compiler=gcc-11", &USUAL);
    assert!(
        statement(&narrow).starts_with("CMake 3.24.3 to 3.26.0 (3.25.0 and 3.25.2 not tried);")
    );
    let joined = standing_map(vec![narrow.clone(), whole.clone()]).unwrap();
    assert_eq!((joined.id, statement(&joined)), (whole.id, statement(&whole)));
    assert_eq!(standing_map(vec![whole.clone(), narrow]).as_ref(), Some(&whole));

    let others = "toolkit=cuda-12.9 compiler=gcc-11.4.0";
    let surprise =
        part(&format!("cmake=3.22.6 {others}"), &[("", Check::Compile, Some(Cause::SourceError))]);
    let joined = standing_map(vec![surprise, whole]).unwrap();
    assert!(statement(&joined).ends_with("run 2 contradicts this, so survey the project again"));
    let pivot =
        Pivot { only: format!("cmake=3.22.9 {others}").parse().unwrap(), ..Pivot::default() };
    assert_eq!(pivot.table_of_map(&joined), Ok(None));
}

#[test]
fn advice_suits_every_value_of_the_projects_own_axes_and_another_os_gets_no_promise() {
    let text = "discover.options = ['${mode}']\n[axes]\ncmake = '3.28'\nmode = ['a', 'b', 'c']\nos = 'debian-13'";
    let too_old = Some(Cause::CmakeTooOld);
    let faults = [
        ("mode=c", Check::Discover, Some(Cause::SourceError)),
        ("cmake<3.18", Check::Discover, too_old),
        ("cmake<3.21 mode=b", Check::Discover, too_old),
    ];
    let map = map_of(text, "", &faults);
    let assess = |cmake: &str, os: &str, only: &str| {
        let installed = [("cmake", cmake.to_owned()), ("os", os.to_owned())];
        let assessment = Assessment::new(&map, &installed, &only.parse().unwrap()).unwrap();
        (assessment.expectation, assessment.advice.unwrap_or_default())
    };
    assert_eq!(assess("3.16.3", "debian-13", ""), (Expectation::Fails, "CMake 3.21.0".into()));
    assert_eq!(assess("3.18.4", "debian-13", ""), (Expectation::Depends, "CMake 3.21.0".into()));
    assert_eq!(assess("3.18.4", "debian-13", "mode=a").0, Expectation::Works);
    assert_eq!(assess("3.18.4", "rocky-9", "mode=a").0, Expectation::Unknown);
}

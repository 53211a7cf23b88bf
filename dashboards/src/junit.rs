//! Writes a gate's verdict as JUnit XML, with a test case for each cell and for each slowdown.

use std::io;

use itertools::Itertools;
use kernelyard_reports::{Effect, GateVerdict, GatedCell, Gating, RunSummary};
use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use crate::phrases::{axes_of, count, slowdown};

struct Case {
    name: String,
    /// For a case that did not pass: the name of the XML element that says so, its message and its
    /// text.
    problem: Option<(&'static str, String, String)>,
}

/// Writes the report, which has a failure if and only if the gate blocks, and an error if there is
/// no verdict.
pub fn gate(run: &RunSummary, gating: &Gating, out: impl io::Write) -> io::Result<()> {
    let slower = gating.regressions.iter().map(|regression| Case {
        name: format!("{}: {}", axes_of(gating, regression.cell.as_ref()), regression.title()),
        problem: Some(("failure", format!("slower: {}", slowdown(regression)), String::new())),
    });
    let withheld = (gating.verdict == Some(GateVerdict::Error)).then(|| Case {
        name: "verdict".to_owned(),
        problem: Some(("error", gating.notes.join("; "), String::new())),
    });
    let lost = [("skips", gating.skipped_tests()), ("no longer runs", gating.missing_tests())];
    let lost = lost.into_iter().filter(|(_, names)| !names.is_empty()).map(|(fate, names)| Case {
        name: format!("tests that the change {fate}"),
        problem: Some(("skipped", count(names.len(), "test"), names.join("\n"))),
    });
    let excluded = (gating.excluded > 0).then(|| Case {
        name: "excluded cells".to_owned(),
        problem: Some(("skipped", count(gating.excluded as usize, "cell"), String::new())),
    });
    let cases = gating.cells.iter().map(of_cell).chain(slower).chain(lost).chain(excluded);
    let cases = cases.chain(withheld).collect_vec();
    let count = |kind| {
        cases
            .iter()
            .filter(|case| case.problem.as_ref().is_some_and(|problem| problem.0 == kind))
            .count()
    };
    let counts = [
        ("tests", cases.len()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ];
    let (counts, project) =
        (counts.map(|(name, count)| (name, count.to_string())), xml_safe(&run.project));

    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suite = xml.create_element("testsuite").with_attribute(("name", project.as_str()));
    let suite = suite.with_attributes(counts.iter().map(|(name, count)| (*name, count.as_str())));
    suite.write_inner_content(|xml| {
        cases.iter().try_for_each(|case| write_case(xml, &project, case))
    })?;
    xml.get_mut().write_all(b"\n")
}

fn of_cell(gated: &GatedCell) -> Case {
    let kind = match gated.change {
        Effect::New => Some("failure"),
        Effect::Error => Some("error"),
        Effect::Flaky | Effect::Existing | Effect::Allowed | Effect::Removed => Some("skipped"),
        Effect::Fixed | Effect::None => None,
    };
    let message = [gated.change.to_string()].into_iter().chain(gated.reason.clone()).join(": ");
    let text = gated
        .diagnosis
        .iter()
        .flat_map(|diagnosis| {
            let rest = diagnosis.evidence.iter().chain(&diagnosis.remedy).cloned();
            [diagnosis.summary_with_cure()].into_iter().chain(rest)
        })
        .join("\n");
    Case { name: gated.cell.to_string(), problem: kind.map(|kind| (kind, message, text)) }
}

fn write_case(xml: &mut Writer<impl io::Write>, project: &str, case: &Case) -> io::Result<()> {
    let name = xml_safe(&case.name);
    let element =
        xml.create_element("testcase").with_attributes([("classname", project), ("name", &name)]);
    let Some((kind, message, text)) = &case.problem else { return element.write_empty().map(drop) };
    let write_problem = |xml: &mut Writer<_>| {
        let element =
            xml.create_element(*kind).with_attribute(("message", xml_safe(message).as_str()));
        element.write_text_content(BytesText::new(&xml_safe(text))).map(drop)
    };
    element.write_inner_content(write_problem).map(drop)
}

/// Replaces control characters and noncharacters with spaces, because XML 1.0 cannot hold them even
/// escaped.
fn xml_safe(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

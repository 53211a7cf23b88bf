//! JUnit XML, in which test cases stand at any depth.

use std::io::BufRead;

use kernelyard_matrix::{TestOutcome, TestResult};
use serde::Deserialize;

/// Any element: the root, a suite or a case.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Element {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@classname")]
    class: String,
    #[serde(rename = "@time")]
    time: Option<String>,
    #[serde(rename = "@status")]
    status: String,
    #[serde(rename = "$value")]
    children: Vec<Child>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Child {
    Testsuite(Element),
    Testcase(Element),
    Failure,
    Error,
    Skipped,
    #[serde(other)]
    Other,
}

pub(super) fn read(xml: impl BufRead) -> Result<Vec<TestResult>, String> {
    let root: Element = quick_xml::de::from_reader(xml).map_err(|error| error.to_string())?;
    Ok(cases(root))
}

fn cases(suite: Element) -> Vec<TestResult> {
    let mut failure = Some(TestResult::new(suite.name, TestOutcome::Failed));
    let of_child = |child| match child {
        // A suite that could not even be set up is one failure, however many errors tell of it.
        Child::Failure | Child::Error => failure.take().into_iter().collect(),
        Child::Testsuite(inner) => cases(inner),
        Child::Testcase(case) => vec![result(case)],
        _ => Vec::new(),
    };
    suite.children.into_iter().flat_map(of_child).collect()
}

fn result(case: Element) -> TestResult {
    let has = |is: fn(&Child) -> bool| case.children.iter().any(is);
    let outcome = if has(|child| matches!(child, Child::Failure | Child::Error))
        || case.status.starts_with("fail")
    {
        TestOutcome::Failed
    } else if has(|child| matches!(child, Child::Skipped))
        || ["notrun", "disabled"].contains(&&*case.status)
    {
        TestOutcome::Skipped
    } else {
        TestOutcome::Passed
    };
    let is_bare = case.class.is_empty() || case.class == case.name;
    let name = if is_bare { case.name } else { format!("{}.{}", case.class, case.name) };
    TestResult { name, outcome, seconds: super::seconds(case.time.as_deref()), message: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cases_at_any_depth() {
        let xml = r#"<?xml version="1.0"?>
            <testsuites><testsuite name="outer"><properties><property name="a"/></properties>
              <testcase classname="Sum" name="small" time="0.25"><system-out>fine</system-out></testcase>
              <testsuite name="inner">
                <testcase name="a &amp; b"><failure message="no">1 != 2</failure></testcase>
                <testcase name="later"><skipped/></testcase>
              </testsuite>
              <testcase name="off" status="notrun"/>
              <testcase name="marked" status="fail"/>
              <error message="no device"/>
            </testsuite></testsuites>"#;
        let tests = read(xml.as_bytes()).unwrap();
        let tests: Vec<_> =
            tests.iter().map(|t| format!("{} {} {}", t.name, t.outcome, t.seconds)).collect();
        assert_eq!(
            tests,
            [
                "Sum.small passed 0.25",
                "a & b failed 0",
                "later skipped 0",
                "off skipped 0",
                "marked failed 0",
                "outer failed 0"
            ]
        );
    }

    #[test]
    fn a_suite_fails_once() {
        let xml = r#"<testsuite name="a"><error/><failure/><error/></testsuite>"#;
        assert_eq!(read(xml.as_bytes()).unwrap().len(), 1);
    }

    #[test]
    fn endless_depth_is_refused_before_the_stack_runs_out() {
        let xml = "<testsuite>".repeat(50_000) + &"</testsuite>".repeat(50_000);
        assert!(read(xml.as_bytes()).is_err());
    }
}

//! The labelled reports in `reports/`, and how a diagnosis is scored against one. The tests and
//! the example `score` share this file.

use kernelyard_model::{Cause, Diagnosis};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Report {
    pub id: String,
    pub cause: Cause,
    /// Other causes that also describe the failure truly.
    #[serde(default)]
    also_ok: Vec<Cause>,
    /// A piece of the first real error's line.
    first_error: String,
    /// The toolkits and components that the log shows as installed.
    #[serde(default)]
    present: Vec<String>,
    pub log: String,
}

impl Report {
    /// Reads a file that has one JSON object on each line.
    pub(crate) fn all_in(text: &str) -> serde_json::Result<Vec<Self>> {
        text.lines().map(serde_json::from_str).collect()
    }

    pub(crate) fn accepts(&self, cause: Cause) -> bool {
        cause == self.cause || self.also_ok.contains(&cause)
    }

    pub(crate) fn is_quoted_by(&self, diagnosis: &Diagnosis) -> bool {
        let words = |text: &str| text.split_whitespace().collect::<String>();
        words(&diagnosis.evidence.concat()).contains(&words(&self.first_error))
    }

    /// Whether the remedy says to install something that the log shows as installed.
    pub(crate) fn is_misled_by(&self, diagnosis: &Diagnosis) -> bool {
        let remedy = diagnosis.remedy.as_deref().unwrap_or_default().to_lowercase();
        let objects = remedy.split("install ").skip(1).map(|rest| rest.trim_start_matches("the "));
        let mut objects = objects.filter_map(|rest| rest.split([' ', ',', '.', ':']).next());
        objects.any(|object| self.present.iter().any(|name| name.eq_ignore_ascii_case(object)))
    }
}

//! The versioned form of each structured value that the database holds.
//!
//! A record is stored as `{"version":N,"record":JSON}`. Release 0.1 stored bare JSON, which is
//! version 1. `cli/tests/released/forms` lists the fields of each version, and a test fails if a
//! struct no longer has them. Whoever changes such a struct raises its record's version. A new
//! field needs `#[serde(default)]`, and any other change needs a step in [`Record::upgrade`].

use kernelyard_matrix::Rule;
use kernelyard_model::{Cell, Diagnosis, Facts, JobSpec, Node};
use kernelyard_verdicts::{Answer, Question};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::{Value, value::RawValue};

use super::Changes;
use crate::{class::Class, pools::PoolState};

pub trait Record: Serialize + DeserializeOwned {
    const NAME: &str;
    const VERSION: u32;

    /// Changes the JSON of version `from` into that of the next version.
    fn upgrade(_json: &mut Value, _from: u32) {}
}

/// Gives each type its name and its version.
#[macro_export]
macro_rules! records {
    ($($type:ty: $name:literal, $version:literal;)+) => {$(
        impl $crate::Record for $type {
            const NAME: &str = $name;
            const VERSION: u32 = $version;
        }
    )+};
}

records! {
    Answer: "answer", 4;
    Cell: "cell", 1;
    Changes: "journal-entry", 1;
    Class: "job-class", 4;
    Diagnosis: "diagnosis", 2;
    Facts: "facts", 3;
    JobSpec: "job-spec", 4;
    Node: "node", 3;
    PoolState: "pool-state", 1;
    Question: "question", 6;
    Vec<Rule>: "rules", 1;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    record: T,
}

pub(crate) fn encode<R: Record>(record: &R) -> String {
    let envelope = Envelope { version: R::VERSION, record };
    serde_json::to_string(&envelope).expect("a record is plain data")
}

/// Reads a stored `R` as a `T`, which may have only some of its fields.
pub(crate) fn decode<R: Record, T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let (version, text) = match text.starts_with(r#"{"version":"#) {
        true => serde_json::from_str(text)
            .map(|stored: Envelope<&RawValue>| (stored.version, stored.record.get()))?,
        false => (1, text),
    };
    if version > R::VERSION {
        return Err(Error::custom(format!("a newer kernelyard wrote this {} record", R::NAME)));
    } else if version == R::VERSION {
        return serde_json::from_str(text);
    }
    let mut json = serde_json::from_str(text)?;
    (version..R::VERSION).for_each(|from| R::upgrade(&mut json, from));
    serde_json::from_value(json)
}

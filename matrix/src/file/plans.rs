//! Reading `[plans.NAME]`.

use super::{
    Cover, MatrixFile, PlanSettings,
    value::{Value, unsupported},
};
use crate::{BadValue, spelling::word};

impl MatrixFile {
    pub(super) fn read_plan(&self, plan: Value) -> PlanSettings {
        let settings = plan.fields(|table| {
            table.unsupported(&["on", "schedule", "timezone"]);
            PlanSettings {
                cover: table.get("cover").and_then(cover).unwrap_or_default(),
                only: self.read_selector(table.get("only")),
                through: super::checks::through(table),
                require: table
                    .get("require")
                    .and_then(|value| value.accept(word("requirement", value.text()?))),
            }
        });
        settings.unwrap_or_default()
    }
}

fn cover(value: Value) -> Option<Cover> {
    const HELP: &str = "write \"all\" for every combination, or 0 for the includes alone";
    match value.word()? {
        "all" => Some(Cover::All),
        "0" => Some(Cover::IncludesOnly),
        strength if strength.parse::<u32>().is_ok() => {
            value.refuse(unsupported("covering arrays", HELP))
        }
        other => {
            value.refuse(BadValue::new(format!("`{other}` is not a way to cover the axes"), HELP))
        }
    }
}

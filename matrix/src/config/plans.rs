//! Parses `[plans.NAME]` in `kernelyard.toml`.

use kernelyard_model::{BadValue, word};
use kernelyard_reports::Priority;

use super::{
    MatrixFile, PlanSettings,
    selectors::Selectors,
    value::{Table, Value},
};
use crate::{
    Budget, Schedule, WideMatrix,
    config::{event::Trigger, schedule},
};

/// The survey that a plan's schedule starts in place of an ordinary run.
#[derive(Clone, Debug)]
pub struct ScheduledSurvey {
    /// The axes to widen. If there are none, the survey chooses.
    pub axes: Vec<String>,
    pub budgets: Vec<Budget>,
}

impl MatrixFile {
    pub fn survey_of(&self, plan: &str) -> Option<&ScheduledSurvey> {
        self.plans.get(plan)?.survey.as_ref()
    }

    /// Whether the plan takes its releases and packages from the lock file. None means the first plan.
    pub fn uses_lock(&self, plan: Option<&str>) -> bool {
        let settings = plan.map_or(self.plans.values().next(), |name| self.plans.get(name));
        settings.is_none_or(|settings| !settings.ignores_lock)
    }

    /// Whether any plan or include picks its cells by what a change touches.
    pub fn has_paths(&self) -> bool {
        self.plans.values().any(|plan| plan.paths.is_some())
            || self.includes.iter().any(|include| include.paths.is_some())
    }

    pub fn schedules(&self) -> impl Iterator<Item = (&str, &Schedule)> {
        self.plans.iter().filter_map(|(name, plan)| Some((name.as_str(), plan.schedule.as_ref()?)))
    }
}

pub(super) fn read(name: &str, mut plan: Table, selectors: &mut Selectors) -> PlanSettings {
    let table = &mut plan;
    let on: Option<Vec<Trigger>> = table.get("on").map(|on| {
        on.items().into_iter().filter_map(|item| item.accept(item.text()?.parse())).collect()
    });
    let schedule = read_schedule(table);
    let usual = match name {
        "pr" => Priority::High,
        _ if on.iter().flatten().any(Trigger::is_awaited) => Priority::High,
        name if name == "nightly" || schedule.is_some() => Priority::Low,
        _ => Priority::Normal,
    };
    let settings = PlanSettings {
        cover: table
            .get("cover")
            .and_then(|value| value.accept(value.word()?.parse()))
            .unwrap_or_default(),
        only: selectors.read(table.get("only")),
        paths: super::checks::file_patterns(table, "paths"),
        through: super::checks::through(table),
        require: table
            .get("require")
            .and_then(|value| value.accept(word("requirement", value.text()?))),
        priority: table
            .get("priority")
            .and_then(|value| value.accept(word("priority", value.text()?)))
            .unwrap_or(usual),
        on,
        survey: read_survey(table, schedule.is_some()),
        schedule,
        ignores_lock: table.get("lock").and_then(Value::flag) == Some(false),
    };
    plan.finish();
    settings
}

fn read_schedule(table: &mut Table) -> Option<Schedule> {
    let [pattern, zone, skip] =
        ["schedule", "timezone", "skip_unchanged"].map(|key| table.get(key));
    let Some(pattern) = pattern else {
        let idle = zone.or(skip)?;
        let cause = format!("`{}` does nothing without a schedule", idle.key());
        return idle.refuse_key(BadValue::new(cause, "add `schedule = \"0 2 * * *\"`"));
    };
    let zone = zone.and_then(|value| value.accept(schedule::zone(value.text()?)));
    let zone = zone.unwrap_or(jiff1::tz::TimeZone::UTC);
    let skip = skip.and_then(Value::flag).unwrap_or_default();
    pattern.accept(Schedule::new(pattern.text()?, zone, skip))
}

fn read_survey(table: &mut Table, has_schedule: bool) -> Option<ScheduledSurvey> {
    let [survey, budget] = ["survey", "budget"].map(|key| table.get(key));
    let Some(survey) = survey else {
        let why = BadValue::new("`budget` does nothing without `survey`", "add `survey = true`");
        return budget?.refuse_key(why);
    };
    let axes = match survey.as_written() {
        "false" => return None,
        "true" => Vec::new(),
        _ => survey.some_items(),
    };
    if !has_schedule {
        let help = "add `schedule = \"@weekly\"`, or run `kernelyard survey`";
        return survey.refuse_key(BadValue::new("`survey` does nothing without a schedule", help));
    }
    let axis = |item: Value| {
        let name = item.text()?;
        item.accept(WideMatrix::check_axis(name)).map(|()| name.to_owned())
    };
    let budgets = budget.into_iter().flat_map(Value::some_items);
    Some(ScheduledSurvey {
        axes: axes.into_iter().filter_map(axis).collect(),
        budgets: budgets.filter_map(|item| item.accept(item.word()?.parse())).collect(),
    })
}

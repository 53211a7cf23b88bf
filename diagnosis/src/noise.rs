//! Hides the text that looks like an error and is none, such as a warning or a failed probe.

use itertools::Itertools;

use crate::{
    placeholders::FailureContext,
    rule_set::{Pattern, RuleGroup},
    view::{View, blank},
};

/// How many bytes noise extends for if its `until` pattern does not match.
const LONGEST_NOISE: usize = 16 << 10;

/// Blanks, in `quiet`, the text that the noise rules of `group` match in `lines`.
pub(crate) fn hide(group: &RuleGroup, lines: &View, scene: &FailureContext, quiet: &mut [u8]) {
    let log = lines.text;
    for entry in group.noise().filter(|entry| scene.admits(&entry.rule)) {
        let patterns =
            entry.patterns.iter().filter_map(|pattern| lines.sift(pattern)).collect_vec();
        if patterns.is_empty() || entry.conditions(lines).is_none() {
            continue;
        }
        for pattern in patterns {
            let mut from = 0;
            while let Some(noise) = pattern.find_at(log, from).filter(|found| found.end() > from) {
                let horizon = log.len().min(noise.end() + LONGEST_NOISE);
                from = entry.until.as_ref().map(Pattern::exact).map_or(noise.end(), |until| {
                    until
                        .find_at(&log[..horizon], noise.end())
                        .map_or(horizon, |found| found.start())
                });
                blank(&mut quiet[noise.start()..from]);
            }
        }
    }
}

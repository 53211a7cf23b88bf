//! Chooses a project's current map, among those of its recent surveys.

use kernelyard_reports::{MappedAxis, PublishedMap, SupportMap, SurveyedCell};

use super::lookup::Lookup;

/// Returns the newest map, unless that is a partial one that an older map contains. The older map then
/// gets the newer one's results. `newest_first` need not go past the first map that is not partial.
pub fn standing_map(newest_first: Vec<PublishedMap>) -> Option<PublishedMap> {
    let maps = newest_first.into_iter().rev().filter(|map| !map.support.results.is_empty());
    maps.reduce(|older, newer| match is_part_of(&newer.support, &older.support) {
        true => with_results_of(older, &newer),
        false => newer,
    })
}

fn is_part_of(newer: &SupportMap, older: &SupportMap) -> bool {
    let is_within = |(own, other): (&MappedAxis, &MappedAxis)| {
        let has = |release: &String| other.values.iter().any(|value| value.release == *release);
        own.name == other.name && own.values.iter().all(|value| has(&value.release))
    };
    let extent = |map: &SupportMap| {
        let values = map.axes.iter().flat_map(|axis| &axis.values);
        (values.filter(|value| value.works.is_some()).count(), map.through.depth())
    };
    newer.partial
        && newer.axes.len() == older.axes.len()
        && newer.axes.iter().zip(&older.axes).all(is_within)
        && extent(newer) < extent(older)
}

fn with_results_of(mut map: PublishedMap, newer: &PublishedMap) -> PublishedMap {
    let through = map.support.through;
    // A cell that has passed too few checks says nothing about the map, and neither does a later failure.
    let is_telling = |own: &&SurveyedCell| match own.failure {
        Some(_) => through.includes(own.check),
        None => own.check.includes(through),
    };
    let respell = |result: &SurveyedCell| {
        let value = |(own, other): (&MappedAxis, &MappedAxis)| {
            let release = &own.value_in(&result.axes)?.release;
            Some((
                own.name.clone(),
                other.values.iter().find(|value| value.release == *release)?.value.clone(),
            ))
        };
        let axes =
            newer.support.axes.iter().zip(&map.support.axes).map(value).collect::<Option<_>>()?;
        Some(SurveyedCell {
            axes,
            earlier: result.earlier.clone().or(Some(newer.run())),
            ..result.clone()
        })
    };
    let results: Vec<_> =
        newer.support.results.iter().filter(is_telling).filter_map(respell).collect();
    let lookup = Lookup::new(&map);
    let is_contradicted = results.iter().any(|own| lookup.contradicts(own));
    if let Some(statement) = map.support.statement.as_mut().filter(|_| is_contradicted) {
        *statement += &format!("; run {} contradicts this, so survey the project again", newer.id);
    }
    map.support.results.retain(|own| results.iter().all(|later| later.axes != own.axes));
    map.support.results.extend(results);
    map
}

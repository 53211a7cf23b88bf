//! Lists what has to be seen before a map can be believed.
//!
//! A fault of one axis shows once every value has been tried where nothing else fails. A fault of two
//! axes usually reaches to an end of each, as "CUDA before 12.4 with gcc 13 or newer" does. It
//! therefore shows at a corner of the region that is believed to work, seen along those two axes.
//! The corners of a rule's region show in the same way whether the rule is too wide.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::{
    Map, Seen, Term,
    map::{MOST_ATTEMPTS, Region},
    picks::scatter,
    space::all_hold,
};

/// If two axes have no more pairs of values than this, spare builds go to trying every pair.
const FEW_PAIRS: usize = 150;
/// If a rule on one axis has no more values than this, spare builds go to trying each in more set-ups.
const FEW_VALUES: usize = 6;

/// A request for one cell of a region, for which all terms hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Probe {
    /// None if any usable cell will do.
    pub(super) region: Option<Region>,
    pub(super) terms: Vec<Term>,
}

/// The probes that no result has settled yet, in the order in which they are worth running.
pub(super) struct Probes {
    /// One probe for each value, and those that narrow down the edges of rules.
    pub values: Vec<Probe>,
    pub corners: Vec<Probe>,
    /// Each value at both ends of every other axis, which finds a hole that only some set-ups have.
    pub spare: Vec<Probe>,
}

/// For two axes, the values that each value of the first occurs with in a region.
type Outline = Vec<BTreeSet<u16>>;

impl Map<'_> {
    pub(super) fn probes(&self) -> Probes {
        let mut rows = HashMap::<_, Vec<_>>::new();
        self.regions
            .iter()
            .zip(self.space.rows())
            .for_each(|(region, row)| rows.entry(*region).or_default().push(row));
        let rows_of = |region| rows.get(&region).map_or(&[][..], Vec::as_slice);
        let axes = (0..self.space.width()).collect_vec();
        let pairs = axes
            .iter()
            .copied()
            .filter(|&axis| self.space.size(axis) > 1)
            .array_combinations()
            .collect_vec();
        let (mut values, mut corners, mut spare, mut edges) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());

        let working = rows_of(Region::Works);
        values.extend(each_value(Some(Region::Works), working, &axes));
        for &[one, other] in &pairs {
            let outline = self.outline(working, [one, other]);
            corners.extend(self.corners(Region::Works, &outline, [one, other]));
            spare.extend(self.ends(Region::Works, &outline, [one, other]));
            spare.extend(self.ends(
                Region::Works,
                &self.outline(working, [other, one]),
                [other, one],
            ));
        }
        for (rule, region) in self.rules.iter().zip((0..).map(Region::Rule)) {
            let (named, own) =
                (rule.terms.iter().map(|term| term.axis).collect_vec(), rows_of(region));
            match named.len() {
                0 => values.extend(each_value(Some(region), own, &axes)),
                1 => values.extend(each_value(Some(region), own, &named)),
                _ => edges.extend(
                    rule.terms.iter().flat_map(|&term| self.beside(&rule.terms, term, working)),
                ),
            }
            for &pair in pairs
                .iter()
                .filter(|pair| named.is_empty() || pair.iter().any(|axis| named.contains(axis)))
            {
                corners.extend(self.corners(region, &self.outline(own, pair), pair));
                if let [term] = rule.terms[..]
                    && term.values().len() <= FEW_VALUES
                {
                    let pair = if pair[0] == term.axis { pair } else { [pair[1], pair[0]] };
                    spare.extend(self.ends(region, &self.outline(own, pair), pair));
                }
            }
        }
        values.extend(each_value(None, rows_of(Region::Shared), &axes));

        // In the order of the versions, each result would move an edge by only one step.
        let scattered = |probes: Vec<Probe>| {
            let open = self.unsettled(probes).into_iter();
            let place = |term: &Term| (term.axis << 16) + usize::from(term.low);
            open.sorted_by_cached_key(|probe| {
                probe.terms.iter().fold(0, |seed, term| scatter(place(term), seed as usize))
            })
            .collect_vec()
        };
        let rules_first = |probes| {
            let sorted = scattered(probes).into_iter();
            sorted.sorted_by_key(|probe| probe.region == Some(Region::Works)).collect()
        };
        Probes {
            values: [self.unsettled(edges), scattered(values)].concat(),
            corners: rules_first(corners),
            spare: rules_first(spare),
        }
    }

    fn unsettled(&self, probes: Vec<Probe>) -> Vec<Probe> {
        let rows = |observations: Vec<usize>| {
            observations.into_iter().map(|at| self.row_of(at)).collect_vec()
        };
        let with = |is_usable| {
            self.observations
                .iter()
                .positions(|own| (own.seen != Seen::Unusable) == is_usable)
                .collect()
        };
        let (unusable, mut witnesses) = (rows(with(false)), HashMap::new());
        let is_open = |Probe { region, terms }: &Probe| {
            let witnesses = witnesses.entry(*region).or_insert_with(|| match region {
                // A cell may fail in another way than its rule says, where one failure hides another.
                Some(own @ Region::Rule(rule)) => {
                    let within = self.observations.iter().positions(|seen| {
                        self.regions[seen.cell] == *own && matches!(seen.seen, Seen::Failed(_))
                    });
                    rows(within.chain(self.failures_of(usize::from(*rule))).collect())
                }
                Some(_) => rows(self.passes().collect()),
                None => rows(with(true)),
            });
            !witnesses.iter().any(|row| all_hold(terms, row))
                && unusable.iter().filter(|row| all_hold(terms, row)).count() <= MOST_ATTEMPTS
        };
        probes.into_iter().unique().filter(is_open).collect()
    }

    fn outline(&self, rows: &[&[u16]], [one, other]: [usize; 2]) -> Outline {
        let mut seen = vec![vec![false; self.space.size(other)]; self.space.size(one)];
        rows.iter().for_each(|row| seen[usize::from(row[one])][usize::from(row[other])] = true);
        seen.iter()
            .map(|own| own.iter().positions(|&is_seen| is_seen).map(|at| at as u16).collect())
            .collect()
    }

    /// Returns a probe for each corner of the outline. A corner is a point that no other point lies beyond,
    /// in one of the four diagonal directions.
    fn corners(&self, region: Region, outline: &Outline, [one, other]: [usize; 2]) -> Vec<Probe> {
        let (mut probes, directions) = (Vec::new(), [false, true]);
        let beyond = |group: Term, value, is_up| {
            if is_up { Term { low: value, ..group } } else { Term { high: value, ..group } }
        };
        for (&across, &along, is_right, is_up) in itertools::iproduct!(
            &self.space.groups[one],
            &self.space.groups[other],
            directions,
            directions
        ) {
            let mut furthest = None::<Term>;
            for step in 0..=across.high - across.low {
                let value = if is_right { across.high - step } else { across.low + step };
                let mut column = outline[usize::from(value)].range(along.values());
                let Some(&end) = (if is_up { column.next_back() } else { column.next() }) else {
                    continue;
                };
                let term = beyond(along, end, is_up);
                if furthest.is_none_or(|known| term.values().len() < known.values().len()) {
                    furthest = Some(term);
                    probes.push(Probe {
                        region: Some(region),
                        terms: vec![beyond(across, value, is_right), term],
                    });
                }
            }
        }
        probes
    }

    fn ends(&self, region: Region, outline: &Outline, [one, other]: [usize; 2]) -> Vec<Probe> {
        let takes_all =
            region == Region::Works && self.space.size(one) * self.space.size(other) <= FEW_PAIRS;
        let pairs = (0..).zip(outline).cartesian_product(&self.space.groups[other]).flat_map(
            |((value, column), group)| {
                let column = column.range(group.values()).copied().collect_vec();
                let ends = column.first().into_iter().chain(column.last()).copied().collect();
                (if takes_all { column } else { ends }).into_iter().map(move |end| (value, end))
            },
        );
        let probe = |(value, end)| Probe {
            region: Some(region),
            terms: [Term::only(one, value), Term::only(other, end)].into_iter().sorted().collect(),
        };
        pairs.map(probe).collect()
    }

    /// Returns the probes that may show a rule to reach further along the axis of `term`. They halve
    /// the gap to the nearest pass on each side, and try each other group of the axis.
    fn beside(&self, terms: &[Term], term: Term, working: &[&[u16]]) -> Vec<Probe> {
        let (axis, rest) =
            (term.axis, terms.iter().copied().filter(|other| *other != term).collect_vec());
        let in_line = |rows: &mut dyn Iterator<Item = &[u16]>| -> BTreeSet<_> {
            rows.filter(|row| all_hold(&rest, row)).map(|row| row[axis]).collect()
        };
        let (possible, passed) = (
            in_line(&mut working.iter().copied()),
            in_line(&mut self.passes().map(|at| self.row_of(at))),
        );
        let group = self.space.group_of(axis, term.low);
        let older = possible.range(group.low..term.low).rev().collect_vec();
        let newer = possible.range(term.high..=group.high).collect_vec();
        let middles = [older, newer].into_iter().filter_map(|outwards| {
            let gap =
                outwards.into_iter().take_while(|value| !passed.contains(value)).collect_vec();
            Some(Term::only(axis, **gap.get(gap.len().checked_sub(1)? / 2)?))
        });
        let others = self.space.groups[axis]
            .iter()
            .copied()
            .filter(|other| *other != group && possible.range(other.values()).next().is_some());
        let probe =
            |term| Probe { region: Some(Region::Works), terms: [&rest[..], &[term]].concat() };
        middles.chain(others).map(probe).collect()
    }

    /// Returns the cells that work and differ from a failed cell of `rule` by one step on one axis.
    pub(in crate::survey) fn neighbours_of(&self, rule: usize) -> Vec<usize> {
        let mut cells = Vec::new();
        for (row, &term) in self
            .failures_of(rule)
            .map(|at| self.row_of(at))
            .cartesian_product(&self.rules[rule].terms)
        {
            let (axis, group) = (term.axis, self.space.group_of(term.axis, term.low));
            let cell = |value| self.cell_with(row, axis, value);
            if term == group {
                cells.extend((0..self.space.size(axis) as u16).filter_map(cell));
            } else {
                cells.extend(self.older_cells(row, axis).next());
                cells.extend((row[axis] + 1..=group.high).find_map(cell));
            }
        }
        cells.into_iter().filter(|&cell| self.regions[cell] == Region::Works).unique().collect()
    }
}

fn each_value(region: Option<Region>, rows: &[&[u16]], axes: &[usize]) -> Vec<Probe> {
    let of_axis = |&axis: &usize| {
        let mut seen = vec![false; 1 << 16];
        let values = rows
            .iter()
            .map(|row| row[axis])
            .filter(|&value| !std::mem::replace(&mut seen[usize::from(value)], true));
        values.map(|value| Probe { region, terms: vec![Term::only(axis, value)] }).collect_vec()
    };
    axes.iter().flat_map(of_axis).collect()
}

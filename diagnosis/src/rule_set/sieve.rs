//! A cheap prefilter that rules out patterns which cannot match a text, so that few patterns are
//! ever compiled or run.
//!
//! A pattern requires certain phrases, and a text is summarized by its runs of four bytes. Both
//! ignore case and white space. One automaton for all patterns would be simpler, but on varied text
//! its states outgrow any cache, and it becomes a hundred times slower.

use std::mem;

use itertools::Itertools;
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Repetition},
};

const HASH_BITS: u32 = 18;
/// The most alternative spellings to track for one phrase.
const MOST_PHRASES: usize = 32;

/// Returns the hash of each run of four bytes in `text`, starting with the three shorter runs at
/// its beginning.
fn hashes(text: &[u8]) -> impl Iterator<Item = usize> {
    text.iter().filter(|byte| **byte > b' ').scan(0_u32, |run, byte| {
        *run = *run << 8 | u32::from(byte | 0x20);
        Some((run.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize)
    })
}

/// The set of four-byte runs in a text, as a bitmap of their hashes.
pub(crate) struct Runs(Vec<u64>);

impl Runs {
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut bits = vec![0; 1 << (HASH_BITS - 6)];
        hashes(text).for_each(|hash| bits[hash / 64] |= 1 << (hash % 64));
        Self(bits)
    }

    pub(crate) fn meet(&self, need: &Need) -> bool {
        match need {
            Need::Runs(all) => all.iter().all(|hash| self.0[hash / 64] >> (hash % 64) & 1 == 1),
            Need::All(needs) => needs.iter().all(|need| self.meet(need)),
            Need::Any(needs) => needs.iter().any(|need| self.meet(need)),
        }
    }
}

/// The runs that a text must contain for a pattern to match it.
pub(crate) enum Need {
    Runs(Vec<usize>),
    All(Vec<Need>),
    Any(Vec<Need>),
}

impl Need {
    const NOTHING: Self = Self::All(Vec::new());

    pub(crate) fn of(expression: &str) -> Self {
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(expression);
        parsed.map_or(Self::NOTHING, |hir| Piece::of(&hir).into_need().simplified())
    }

    /// Returns the same need in a form that is quicker to check.
    fn simplified(self) -> Self {
        let simplify = |needs: Vec<Self>| needs.into_iter().map(Self::simplified);
        let need = match self {
            Self::Runs(_) => self,
            Self::All(needs) => {
                let needs = simplify(needs).filter(|need| need.size() > 0);
                Self::All(needs.sorted_by_key(Self::size).collect())
            }
            Self::Any(needs) => match simplify(needs).collect_vec() {
                needs if needs.iter().any(|need| need.size() == 0) => Self::NOTHING,
                needs => Self::Any(needs),
            },
        };
        match need {
            Self::All(mut needs) | Self::Any(mut needs) if needs.len() == 1 => needs.remove(0),
            need => need,
        }
    }

    /// Returns the number of phrases to check. Every text meets a need that has none.
    fn size(&self) -> usize {
        match self {
            Self::Runs(runs) => runs.len().min(1),
            Self::All(needs) | Self::Any(needs) => needs.iter().map(Self::size).sum(),
        }
    }
}

enum Piece {
    /// The piece matches exactly these phrases, ignoring case and white space.
    Phrases(Vec<Vec<u8>>),
    Other(Need),
}

impl Piece {
    const UNKNOWN: Self = Self::Other(Need::NOTHING);

    fn text(text: impl IntoIterator<Item = u8>) -> Self {
        Self::Phrases(vec![text.into_iter().filter(|byte| *byte > b' ').collect()])
    }

    fn of(hir: &Hir) -> Self {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => Self::text([]),
            HirKind::Literal(literal) => Self::text(literal.0.iter().copied()),
            HirKind::Class(Class::Bytes(class)) => {
                let members = class.iter().flat_map(|range| range.start()..=range.end());
                let mut folded = members.map(|byte| byte.max(b' ').to_ascii_lowercase());
                folded.all_equal_value().map_or(Self::UNKNOWN, |only| Self::text([only]))
            }
            HirKind::Class(Class::Unicode(_)) => Self::UNKNOWN,
            HirKind::Capture(group) => Self::of(&group.sub),
            HirKind::Concat(parts) => Self::sequence(parts.iter().map(Self::of)),
            HirKind::Alternation(parts) => {
                parts.iter().map(Self::of).reduce(Self::or).unwrap_or(Self::UNKNOWN)
            }
            HirKind::Repetition(Repetition { min, max, sub, .. }) => {
                match (Self::of(sub), min, max) {
                    (Self::Phrases(all), ..) if all.iter().all(Vec::is_empty) => Self::text([]),
                    (piece, 0, Some(1)) => piece.or(Self::text([])),
                    (_, 0, _) => Self::UNKNOWN,
                    (piece, ..) => Self::Other(piece.into_need()),
                }
            }
        }
    }

    fn sequence(pieces: impl Iterator<Item = Self>) -> Self {
        let (mut needs, mut phrases) = (Vec::new(), vec![Vec::new()]);
        for piece in pieces {
            let (next, need) = match piece {
                Self::Phrases(ends) if ends.len() == 1 => {
                    phrases.iter_mut().for_each(|phrase| phrase.extend(&ends[0]));
                    continue;
                }
                Self::Phrases(ends) if phrases.len() * ends.len() <= MOST_PHRASES => {
                    let pairs = phrases.iter().cartesian_product(&ends);
                    phrases = pairs.map(|(start, end)| [&start[..], end].concat()).collect();
                    continue;
                }
                Self::Phrases(ends) => (ends, None),
                Self::Other(need) => (vec![Vec::new()], Some(need)),
            };
            needs.push(Self::Phrases(mem::replace(&mut phrases, next)).into_need());
            needs.extend(need);
        }
        if needs.is_empty() {
            return Self::Phrases(phrases);
        }
        needs.push(Self::Phrases(phrases).into_need());
        Self::Other(Need::All(needs))
    }

    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Phrases(mut all), Self::Phrases(more)) => {
                all.extend(more);
                all.dedup();
                Self::Phrases(all)
            }
            (one, other) => Self::Other(Need::Any(vec![one.into_need(), other.into_need()])),
        }
    }

    fn into_need(self) -> Need {
        let runs = |phrase: &Vec<u8>| Need::Runs(hashes(phrase).skip(3).collect());
        match self {
            Self::Phrases(phrases) => Need::Any(phrases.iter().map(runs).collect()),
            Self::Other(need) => need,
        }
    }
}

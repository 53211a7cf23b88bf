//! Which GPU architectures the files of a build folder hold code for.

use std::{collections::BTreeSet, fs, io::Read, path::Path, sync::LazyLock};

use kernelyard_matrix::Arch;
use memchr::memmem;
use regex::bytes::Regex;
use zip::ZipArchive;

use crate::built::Built;

const FATBINARY: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// Of one archive.
const MOST_UNPACKED_BYTES: u64 = 2 << 30;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Held {
    pub archs: BTreeSet<Arch>,
    /// Whether clang has compressed a bundle, and with it the names of its targets.
    pub has_compressed: bool,
}

pub(super) fn scan(built: &Built) -> Held {
    // A linked program may hold a library's code for every target, so objects speak first.
    let held = scan_all(contents(built.objects()));
    if held != Held::default() {
        return held;
    }
    scan_all(linked(built))
}

pub(super) fn contents<'a>(files: impl Iterator<Item = &'a Path>) -> impl Iterator<Item = Vec<u8>> {
    files.filter_map(|file| fs::read(file).ok())
}

/// The contents of the programs and libraries, with those in wheels. Scripts are left out.
pub(super) fn linked(built: &Built) -> impl Iterator<Item = Vec<u8>> {
    let all = contents(built.linked()).chain(built.archives().flat_map(members));
    all.filter(|bytes| bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"!<arch>"))
}

fn members(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    let mut archive = fs::File::open(path).ok().and_then(|file| ZipArchive::new(file).ok());
    let mut room = MOST_UNPACKED_BYTES;
    (0..archive.as_ref().map_or(0, ZipArchive::len)).filter_map(move |index| {
        let mut bytes = Vec::new();
        let read = archive.as_mut()?.by_index(index).ok()?.take(room).read_to_end(&mut bytes);
        room -= bytes.len() as u64;
        read.ok().map(|_| bytes)
    })
}

fn scan_all(files: impl Iterator<Item = Vec<u8>>) -> Held {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:amdgcn-amd-amdhsa--?|\.target |-arch )(gfx[0-9a-f]+|sm_[0-9]+[af]?)")
            .expect("a valid pattern")
    });
    let mut held = Held::default();
    for bytes in files {
        let named =
            NAMED.captures_iter(&bytes).map(|it| String::from_utf8_lossy(&it[1]).into_owned());
        let packed = memmem::find_iter(&bytes, &FATBINARY).flat_map(|at| fatbinary(&bytes[at..]));
        let names = named.chain(packed.map(|number| format!("sm_{number}")));
        held.archs.extend(names.filter_map(|name| name.parse::<Arch>().ok()));
        held.has_compressed |= memmem::find_iter(&bytes, b"CCOB")
            .any(|at| matches!(bytes.get(at + 4..at + 8), Some([1..=3, 0, 0..=1, 0])));
    }
    held
}

/// The target of each entry in one of NVIDIA's containers. Their headers are never compressed.
fn fatbinary(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let number = |bytes: &[u8], at: usize, width: usize| {
        let field = bytes.get(at..at + width)?;
        Some(field.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let body = || {
        let (header, size) = (number(bytes, 6, 2)?, number(bytes, 8, 8)?);
        bytes.get(header..header.checked_add(size)?).filter(|_| number(bytes, 4, 2) == Some(1))
    };
    let entries = std::iter::successors(body(), move |entry| {
        let length = number(entry, 4, 4)?.checked_add(number(entry, 8, 8)?)?;
        entry.get(length..).filter(|_| length > 0)
    });
    entries.filter_map(move |entry| number(entry, 28, 4))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_damaged_container_has_no_more_entries_than_bytes(
            rest in vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 0..200),
        ) {
            let bytes = [&FATBINARY[..], &[1, 0, 16, 0], &rest].concat();
            prop_assert!(fatbinary(&bytes).count() <= rest.len());
        }
    }
}

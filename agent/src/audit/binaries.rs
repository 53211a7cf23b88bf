//! Which GPU architectures the files of a build folder hold code for.

use std::{collections::BTreeSet, fs, io::Read, path::Path, sync::LazyLock};

use kernelyard_matrix::Arch;
use memchr::memmem;
use regex::bytes::Regex;
use zip::ZipArchive;

use crate::{built::Built, kernels::bundles};

const FATBINARY: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// Among the flags of a fatbinary's entry.
const ARCH_SPECIFIC: usize = 0x10_0000;
const FAMILY_SPECIFIC: usize = 0x20_0000;
/// In an ELF header.
const CUDA_MACHINE: u8 = 190;
const AMDGPU_MACHINE: u8 = 224;
/// Of one archive.
const MOST_UNPACKED_BYTES: u64 = 2 << 30;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Held {
    /// Every target that a file names, if only in a string.
    pub archs: BTreeSet<Arch>,
    /// Those that there surely is machine code for, and those that there is PTX for.
    pub binary: BTreeSet<Arch>,
    pub ptx: BTreeSet<Arch>,
    /// Whether clang has compressed a bundle in a way that cannot be read here.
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
    let mut held = Held::default();
    for bytes in files {
        held.add_named(&bytes);
        for (kind, arch) in
            memmem::find_iter(&bytes, &FATBINARY).flat_map(|at| fatbinary(&bytes[at..]))
        {
            held.add(kind, arch);
        }
        let is_bundle =
            |&at: &usize| matches!(bytes.get(at + 4..at + 8), Some([1..=3, 0, 0..=1, 0]));
        for at in memmem::find_iter(&bytes, b"CCOB").filter(is_bundle) {
            match bundles::unpack(&mut &bytes[at..]) {
                Some(bundle) => held.add_named(&bundle),
                None => held.has_compressed = true,
            }
        }
    }
    held
}

#[derive(Clone, Copy)]
enum Kind {
    Binary,
    Ptx,
    /// Code that is yet to be linked, or a name that may be no code at all.
    Other,
}

impl Held {
    fn add(&mut self, kind: Kind, arch: Arch) {
        match kind {
            Kind::Binary => _ = self.binary.insert(arch.clone()),
            Kind::Ptx => _ = self.ptx.insert(arch.clone()),
            Kind::Other => {}
        }
        self.archs.insert(arch);
    }

    /// A host's object may hold these words as options for a compiler that it calls when it runs.
    fn add_named(&mut self, bytes: &[u8]) {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| {
            let starts = r"(?:hip-|hipv4-|openmp-)?amdgcn-amd-amdhsa--?|\.target |-arch ";
            Regex::new(&format!("(?-u)({starts})({})", Arch::PATTERN)).expect("a valid pattern")
        });
        let is_elf = bytes.starts_with(b"\x7fELF");
        let is_for_gpu =
            is_elf && matches!(bytes.get(18..20), Some([CUDA_MACHINE | AMDGPU_MACHINE, 0]));
        let is_ptx = !is_elf && !bytes.starts_with(b"!<arch>");
        for found in NAMED.captures_iter(bytes) {
            let kind = match &found[1] {
                b".target " if is_ptx => Kind::Ptx,
                b".target " => Kind::Other,
                [b'h' | b'o', ..] => Kind::Binary,
                _ if is_for_gpu => Kind::Binary,
                _ => Kind::Other,
            };
            if let Ok(arch) = String::from_utf8_lossy(&found[2]).parse() {
                self.add(kind, arch);
            }
        }
    }
}

/// The entries of one of NVIDIA's containers. Their headers are never compressed.
fn fatbinary(bytes: &[u8]) -> impl Iterator<Item = (Kind, Arch)> {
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
    entries.filter_map(move |entry| {
        let kind = match number(entry, 0, 2)? {
            1 => Kind::Ptx,
            2 => Kind::Binary,
            _ => Kind::Other,
        };
        let suffix = match number(entry, 40, 8)? {
            flags if flags & ARCH_SPECIFIC != 0 => "a",
            flags if flags & FAMILY_SPECIFIC != 0 => "f",
            _ => "",
        };
        Some((kind, format!("sm_{}{suffix}", number(entry, 28, 4)?).parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_targets_of_a_compressed_bundle_are_read() {
        let bundle = b"__CLANG_OFFLOAD_BUNDLE__ hipv4-amdgcn-amd-amdhsa--gfx11-generic hipv4-amdgcn-amd-amdhsa--gfx942:xnack+";
        let (size, packed) =
            ((bundle.len() as u32).to_le_bytes(), zstd::encode_all(&bundle[..], 0).unwrap());
        let object =
            [b"\x7fELF padding CCOB\x02\0\x01\0".as_slice(), &[0; 4], &size, &[0; 8], &packed]
                .concat();
        let held = scan_all([object].into_iter());
        assert_eq!(
            held.binary,
            ["gfx11-generic", "gfx942:xnack+"].map(|name| name.parse().unwrap()).into()
        );
        assert!(!held.has_compressed);
    }

    #[test]
    fn a_hosts_string_of_options_is_no_code() {
        let held = scan_all([b"\x7fELF nvrtc -arch sm_80 .target sm_90a".to_vec()].into_iter());
        assert_eq!((held.archs.len(), held.binary.len(), held.ptx.len()), (2, 0, 0));
    }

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

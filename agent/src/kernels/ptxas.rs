//! Filters the compile check's output as it arrives. The resource remarks of ptxas and nvlink are
//! parsed, and everything else goes to the log.

use kernelyard_model::Kernel;

use super::{assembler::RemarkAssembler, occupancy, remark::Remark};

/// A line longer than this goes to the log without being parsed.
const LONGEST_LINE: usize = 1 << 16;

/// Returns a line as it is, and without the two spaces that pip puts before a build's output.
fn forms(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    [line].into_iter().chain(line.strip_prefix(b"  "))
}

#[derive(Default)]
pub(crate) struct Ptxas {
    /// The start of the current line, which is held back while it may still be a remark.
    held: Vec<u8>,
    /// Whether the start of the current line has already gone to the log.
    is_passing: bool,
    assembler: RemarkAssembler,
}

impl Ptxas {
    /// Consumes a chunk of output, which may end anywhere, and returns the bytes that belong in the
    /// log.
    pub(crate) fn read(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut log = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.held.extend(piece);
            self.is_passing |=
                self.held.len() > LONGEST_LINE || !forms(&self.held).any(Remark::may_begin);
            let ends_line = piece.ends_with(b"\n");
            if self.is_passing {
                log.append(&mut self.held);
                self.is_passing = !ends_line;
            } else if ends_line {
                let remark =
                    forms(&self.held).find_map(|line| Remark::parse(str::from_utf8(line).ok()?));
                match remark {
                    Some(remark) => self.assembler.hear(remark),
                    None => log.extend(&self.held),
                }
                self.held.clear();
            }
        }
        log
    }

    /// Returns the bytes that are still held back when the output ends. They are not parsed,
    /// because they may end in the middle of a number.
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    /// Returns the kernels that were reported. Their names are still mangled.
    pub(super) fn into_kernels(self) -> impl Iterator<Item = Kernel> {
        self.assembler.finish().into_kernels().map(|kernel| Kernel {
            occupancy: occupancy::nvidia(&kernel.arch, kernel.registers, kernel.shared_bytes),
            ..kernel
        })
    }
}

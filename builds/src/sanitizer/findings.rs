//! Parses the text that compute-sanitizer prints, in the forms of NVIDIA's manuals for CUDA 12.1 to 13.2.

use std::{fmt, sync::LazyLock};

use regex::Regex;

const PREFIX: &str = "========= ";

#[derive(Debug, Default)]
pub(super) struct Report {
    pub findings: Vec<Finding>,
    /// Why the sanitizer could not do its work.
    pub failure: Option<String>,
}

#[derive(Debug)]
pub(super) struct Finding {
    title: String,
    /// The places in the device's call stack, with the innermost first.
    frames: Vec<Frame>,
}

#[derive(Debug)]
struct Frame {
    function: String,
    /// The file and the line. Only code that was built with `-lineinfo` has them.
    place: Option<String>,
    /// Whether the function has called the one before it. The last such function is the kernel.
    is_caller: bool,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

impl Report {
    pub(super) fn parse(log: &str) -> Self {
        static TITLE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?xi) ^(?:(?:error|warning|warn):\s)? (?:\(Warp\sLevel\sProgramming\)\s)?
              ( (?:Invalid|Uninitialized|Misaligned|Illegal|Out-of-range|Out\sof\srange|Leaked|Unused\smemory|Barrier\serror
                |Program\shit|Malloc/Free|Host\sAPI|Hardware\sexception|Stack\soverflow|Use-after-free|Use-before-alloc
                |Trace/breakpoint|Race\sreported|Potential\s.*hazard)\b.* )",
            )
        });
        static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?i)Internal Sanitizer Error|Device not supported|Failed to initialize|Unable to find injection|No attachable process",
            )
        });
        static SUMMARY: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(?:ERROR|RACECHECK) SUMMARY: [1-9]"));
        let (mut report, mut is_in_finding) = (Self::default(), false);
        // A program's unfinished line can stand before the prefix.
        for line in log.lines().filter_map(|line| Some(line.split_once(PREFIX)?.1.trim_end())) {
            if line.starts_with(' ') {
                let finding = report.findings.last_mut().filter(|_| is_in_finding);
                finding.into_iter().for_each(|finding| finding.frames.extend(Frame::parse(line)));
                continue;
            }
            let title = TITLE.captures(line).map(|found| found[1].to_owned());
            is_in_finding = title.is_some();
            if let Some(title) = title {
                // A race has its first place in its title.
                let race =
                    title.split_once(" between ").filter(|(start, _)| *start == "Race reported");
                let frames = Vec::from_iter(race.and_then(|(_, access)| Frame::parse(access)));
                let title = race
                    .map_or(title.trim_end_matches([' ', ':', '.']), |(start, _)| start)
                    .to_owned();
                report.findings.push(Finding { title, frames });
            } else if FAILURE.is_match(line) {
                report.failure.get_or_insert(line.to_owned());
            } else if SUMMARY.is_match(line)
                && report.findings.is_empty()
                && report.failure.is_none()
            {
                // A kind of finding that is not known here must still fail the test.
                report.findings.push(Finding { title: line.to_owned(), frames: Vec::new() });
            }
        }
        // A kernel's fault makes every later call of the API fail too.
        if report.findings.iter().any(|finding| !finding.frames.is_empty()) {
            report.findings.retain(|finding| !finding.title.starts_with("Program hit"));
        }
        report
    }
}

impl Frame {
    fn parse(line: &str) -> Option<Self> {
        static FORMS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
            [
                r"\bat 0x[0-9a-f]+ in (?:(?<place>[^(]+?:\d+):)?(?<function>.+?)(?: \[\d+ hazards?\])?$",
                r"(?:\bat |Device Frame: ?)(?<function>.+?)\+0x[0-9a-f]+(?: in (?<place>.+:\d+))?",
                r"Device Frame:(?:(?<place>[^(]+?:\d+):)?(?<function>.+?) \[0x[0-9a-f]+\]",
                r"(?:\bat |Device Frame: ?)(?<function>.+) in (?<place>\S+:\d+)",
            ].map(pattern)
        });
        let found = FORMS
            .iter()
            .find_map(|form| form.captures(line))
            .filter(|_| !line.contains("Host Frame"))?;
        Some(Self {
            function: found["function"].to_owned(),
            place: found.name("place").map(|place| place.as_str().to_owned()),
            is_caller: line.contains("Device Frame"),
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)?;
        // The innermost frame may be one of CUDA's own functions.
        let own = self.frames.iter().find(|frame| !frame.function.starts_with("__"));
        let Some(frame) = own.or(self.frames.first()) else { return Ok(()) };
        write!(f, " in {frame}")?;
        let kernel = self.frames.iter().rfind(|last| last.is_caller);
        match kernel.filter(|kernel| kernel.function != frame.function) {
            Some(kernel) => write!(f, ", in the kernel {kernel}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.place.iter().try_for_each(|place| write!(f, " at {place}"))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn parse(lines: &[&str]) -> Report {
        Report::parse(&lines.iter().map(|line| format!("{PREFIX}{line}\n")).join(""))
    }

    #[test]
    fn findings_name_the_kernel_file_and_line_in_both_forms() {
        let launch_failure = "Program hit cudaErrorLaunchFailure (error 719) due to \"unspecified launch failure\" on CUDA API call to cudaFree.";
        let cases: [(&[&str], &str); 10] = [
            (
                &[
                    "Invalid __shared__ read of size 16 bytes",
                    "    at load in tile.h:23",
                    "        Device Frame: stage(float *)+0xc0 in tile.h:40",
                    "        Device Frame: scan(float *)+0x2c0 in scan.cu:9",
                ],
                "Invalid __shared__ read of size 16 bytes in load at tile.h:23, in the kernel scan(float *) at scan.cu:9",
            ),
            (
                &[
                    "COMPUTE-SANITIZER",
                    "Invalid __global__ read of size 4 bytes",
                    "    at ns::scale<float>(float *, int)+0x70 in scale.cu:6",
                    "    by thread (255,0,0) in block (3,0,0)",
                    "        Host Frame: main [0x8b2] in app",
                    "",
                    launch_failure,
                    "ERROR SUMMARY: 2 errors",
                ],
                "Invalid __global__ read of size 4 bytes in ns::scale<float>(float *, int) at scale.cu:6",
            ),
            (
                &[
                    "Invalid __shared__ write of size 8 bytes",
                    "    at 0x160 in /src/sum.cu:16:ns::sum(int *)",
                ],
                "Invalid __shared__ write of size 8 bytes in ns::sum(int *) at /src/sum.cu:16",
            ),
            (
                &[
                    "Uninitialized __global__ memory read of size 4 bytes",
                    "    at 0x70 in add(int *)",
                ],
                "Uninitialized __global__ memory read of size 4 bytes in add(int *)",
            ),
            (
                &[
                    "Error: Race reported between Write access at fold(int *)+0xf0 in fold.cu:12",
                    "    and Read access at fold(int *)+0xd0 in fold.cu:11 [32 hazards]",
                    "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)",
                ],
                "Race reported in fold(int *) at fold.cu:12",
            ),
            (
                &[
                    "ERROR: Potential WAW hazard detected at __shared__ 0x0 in block (0,0,0) :",
                    "    Write Thread (0,0,0) at 0x2f0 in fold.cu:20:fold()",
                ],
                "Potential WAW hazard detected at __shared__ 0x0 in block (0,0,0) in fold() at fold.cu:20",
            ),
            (
                &[
                    "Barrier error detected. Invalid arguments",
                    "    at __cuda_sm70_warpsync+0x30",
                    "        Device Frame: vote(int *)+0x1c0 in vote.cu:53",
                ],
                "Barrier error detected. Invalid arguments in vote(int *) at vote.cu:53",
            ),
            (
                &[launch_failure, "    Saved host backtrace up to driver entry point at error"],
                launch_failure.trim_end_matches('.'),
            ),
            (&["A finding of the future", "ERROR SUMMARY: 1 error"], "ERROR SUMMARY: 1 error"),
            (
                &[
                    "COMPUTE-SANITIZER",
                    "Error: process didn't terminate successfully",
                    "ERROR SUMMARY: 0 errors",
                ],
                "",
            ),
        ];
        for (lines, expected) in cases {
            assert_eq!(parse(lines).findings.iter().join("\n"), expected);
        }
    }

    #[test]
    fn the_sanitizers_own_failure_is_no_finding() {
        let report = parse(&[
            "Error: Device not supported. Please refer to the manual",
            "ERROR SUMMARY: 1 error",
        ]);
        assert!(report.findings.is_empty() && report.failure.is_some());
    }
}

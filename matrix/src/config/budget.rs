//! The limit on what a survey may spend, as `--budget` and the key `budget` give it.

use std::{fmt, str::FromStr, time::Duration};

use bytesize::ByteSize;
use kernelyard_model::BadValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    Builds(u32),
    Time(Duration),
    DownloadBytes(u64),
}

impl FromStr for Budget {
    type Err = BadValue;

    /// A size must end in `B`, so that `30m` can only be a time.
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        let builds = text.trim_end_matches("builds").trim_end().parse().ok().map(Self::Builds);
        let size = || text.parse::<ByteSize>().ok().filter(|_| text.ends_with(['B', 'b']));
        // To humantime, `5M` is five months.
        let time = || humantime::parse_duration(text).ok().filter(|_| !text.ends_with('M'));
        builds
            .or_else(|| size().map(|size| Self::DownloadBytes(size.0)))
            .or_else(|| time().map(Self::Time))
            .ok_or_else(|| {
                BadValue::new(
                    format!("`{text}` is not a budget"),
                    "give a number of builds such as 200, a time such as 30m, or a download size such as 5GB",
                )
            })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Builds(builds) => builds.fmt(f),
            Self::Time(time) => humantime::format_duration(time).fmt(f),
            Self::DownloadBytes(bytes) => write!(f, "{bytes}B"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_decides_the_kind_of_budget() {
        let half_hour = Budget::Time(Duration::from_secs(1800));
        for (text, budget) in [
            ("200", Budget::Builds(200)),
            ("200 builds", Budget::Builds(200)),
            ("30m", half_hour),
            ("30min", half_hour),
            ("1.5 GB", Budget::DownloadBytes(1_500_000_000)),
            ("2mib", Budget::DownloadBytes(2 << 20)),
        ] {
            assert_eq!(text.parse(), Ok(budget));
            assert_eq!(budget.to_string().parse(), Ok(budget));
        }
        for text in ["", "-1", "500M", "5G", "5%", "1.5"] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }
}

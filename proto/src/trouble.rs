//! Describes failed calls, and decides whether to retry them.

use std::{error::Error, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tonic::{Code, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What rustls and h2 say of the usual slips, and what to do about each.
const HINTS: [(&str, &str); 3] = [
    ("UnknownIssuer", "; name its certificate in KERNELYARD_CA"),
    ("InvalidContentType", "; if it has no TLS, use http://"),
    ("frame with invalid size", "; if it has TLS, use https://"),
];

pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// A failed call in words: the server's own, or else the root of the transport's trouble.
pub fn describe(status: &Status) -> String {
    match status.source().map(root_cause) {
        Some(cause) => {
            let cause = cause.to_string();
            let hint = HINTS.iter().filter(|(sign, _)| cause.contains(sign)).map(|(_, hint)| *hint);
            format!("cannot reach the coordinator: {cause}{}", hint.collect::<String>())
        }
        None if status.message().is_empty() => {
            format!("the coordinator answered: {}", status.code())
        }
        None => status.message().to_owned(),
    }
}

/// Whether the same call may go through later: the coordinator is away, or could not write.
pub fn is_transient(status: &Status) -> bool {
    // This is all that tonic says of a stream that a proxy has cut off.
    let was_cut_off =
        status.code() == Code::Unknown && status.message().contains("missing grpc-status");
    status.code() == Code::Unavailable || status.source().is_some() || was_cut_off
}

/// Pauses between tries that double up to `longest`. Each is partly random, so that the agents of a
/// fleet do not all come back at once.
pub fn pauses(longest: Duration) -> impl Iterator<Item = Duration> + Send + Sync + Unpin + use<> {
    // The random part adds up to as much again.
    let (first, last) = (FIRST_PAUSE.min(longest / 2), longest / 2);
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(last)
        .with_jitter()
        .without_max_times()
        .build()
}

/// Repeats a call for as long as its trouble may pass. The coordinator must have been reached
/// before: a proxy that is being set up anew may then answer anything.
pub async fn persist<T, F>(call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    call.retry(pauses(LONGEST_PAUSE))
        .when(|status| is_transient(status) || crate::proxy::is_misrouted(status))
        .await
}

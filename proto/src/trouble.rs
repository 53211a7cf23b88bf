//! Calls that fail: what to say of them, and whether to make them again.

use std::{error::Error, time::Duration};

use tonic::{Code, Status};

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
    status.code() == Code::Unavailable || status.source().is_some()
}

/// Repeats a call for as long as its trouble may pass.
pub async fn persist<T, F>(mut call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    loop {
        match call().await {
            Err(status) if is_transient(&status) => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            answer => return answer,
        }
    }
}

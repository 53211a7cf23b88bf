//! What people with write access have ordered in a pull request's comments.

use itertools::Itertools;
use kernelyard_dashboards::comment::{ACCEPT_LOST_TESTS, APPROVE, RETRY};
use kernelyard_forges::Comment;

use crate::{remote::Remote, trouble::Result};

/// A short id would not do: anybody can make a second commit that begins alike.
pub(super) async fn is_approved(
    remote: &Remote,
    comments: &[Comment],
    commit: &str,
) -> Result<bool> {
    is_ordered(remote, comments.iter(), &format!("{APPROVE} {commit}")).await
}

pub(super) async fn accepts_lost_tests(
    remote: &Remote,
    comments: &[Comment],
    commit: &str,
) -> Result<bool> {
    is_ordered(remote, comments.iter(), &format!("{ACCEPT_LOST_TESTS} {commit}")).await
}

pub(super) async fn is_retried(remote: &Remote, comments: &[Comment], after: u64) -> Result<bool> {
    is_ordered(remote, comments.iter().filter(|it| it.id > after), RETRY).await
}

async fn is_ordered<'a>(
    remote: &Remote,
    comments: impl Iterator<Item = &'a Comment>,
    order: &str,
) -> Result<bool> {
    // Whoever can edit a comment need not be its author.
    let orders = comments.filter(|it| !it.is_edited && says(&it.body, order));
    for author in orders.map(|it| &it.author).unique().collect_vec() {
        if remote.read(remote.forge.can_write(author)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Only a first line counts, so that quoting or discussing an order gives none.
fn says(body: &str, order: &str) -> bool {
    let line = body.trim_start().lines().next().unwrap_or_default().to_lowercase();
    line.split_whitespace().eq(order.split(' '))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_order_is_a_whole_first_line() {
        let says = |body| super::says(body, "/kernelyard approve abcd");
        assert!(
            says("/kernelyard approve abcd")
                && says("\r\n  /Kernelyard\u{a0}approve  ABCD \r\nThanks!")
        );
        for body in [
            "/kernelyard approve",
            "/kernelyard approve abc",
            "/kernelyard approve abcd is what I will not say",
            "> /kernelyard approve abcd",
            "Do not say\n/kernelyard approve abcd",
        ] {
            assert!(!says(body), "{body}");
        }
    }
}

//! Reads the commands that people with write access have left in a pull request's comments.

use itertools::Itertools;
use kernelyard_dashboards::comment::{ACCEPT_LOST_TESTS, APPROVE, RETRY};
use kernelyard_forges::Comment;

use crate::{remote::Remote, trouble::Trouble};

/// The orders in one pull request's comments.
pub(super) struct BotCommands<'a> {
    remote: &'a Remote,
    comments: &'a [Comment],
    /// Why it is unknown whether somebody may give an order. Such an order does not count yet.
    pub doubt: Option<Trouble>,
}

impl<'a> BotCommands<'a> {
    pub(super) fn new(remote: &'a Remote, comments: &'a [Comment]) -> Self {
        Self { remote, comments, doubt: None }
    }

    /// A short id would not do: anybody can make a second commit that begins alike.
    pub(super) async fn approve(&mut self, commit: &str) -> bool {
        self.include(&format!("{APPROVE} {commit}"), 0).await
    }

    pub(super) async fn accept_lost_tests(&mut self, commit: &str) -> bool {
        self.include(&format!("{ACCEPT_LOST_TESTS} {commit}"), 0).await
    }

    pub(super) async fn retry(&mut self, after: u64) -> bool {
        self.include(RETRY, after).await
    }

    /// Only the comments with an id above `after` count.
    async fn include(&mut self, order: &str, after: u64) -> bool {
        // Whoever can edit a comment need not be its author.
        let bot_commands = self.comments.iter().filter(|comment| {
            comment.id > after && !comment.is_edited && says(&comment.body, order)
        });
        let mut doubt = None;
        for author in bot_commands.map(|comment| &comment.author).unique().collect_vec() {
            match self.remote.read(self.remote.forge.can_write(author)).await {
                Ok(true) => return true,
                Ok(false) => {}
                Err(trouble) => {
                    doubt = Some(Trouble::Passing(format!(
                        "cannot tell who may give orders: {trouble}"
                    )))
                }
            }
        }
        self.doubt = self.doubt.take().or(doubt);
        false
    }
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

//! GitLab's pipelines. Each status is a job of one, and one of them decides a merge request.

use super::model::{Event, Model, Pull};

#[derive(Clone, Copy)]
pub(crate) enum PipelineKind {
    /// On the merge request's head.
    MergeRequest,
    /// On the merge of that with the target.
    MergedResults,
}

#[derive(Clone)]
pub(in crate::sites) struct Pipeline {
    pub id: u64,
    pub commit: String,
    pub git_ref: String,
    /// The merge request that it was started for, and the head that this had.
    pub request: Option<(u64, String)>,
}

impl Model {
    pub(super) fn start_pipeline(&mut self, number: u64, kind: PipelineKind) {
        let Pull { head, base, .. } = self.pull(number);
        let (commit, name) = match kind {
            PipelineKind::MergeRequest => (head.clone(), "head"),
            PipelineKind::MergedResults => {
                let tree = self.git(&["merge-tree", "--write-tree", base, head]).unwrap();
                (
                    self.git(&["commit-tree", "-p", base, "-p", head, "-m", "Merge", &tree])
                        .unwrap(),
                    "merge",
                )
            }
        };
        let (request, git_ref) =
            (Some((number, head.clone())), format!("refs/merge-requests/{number}/{name}"));
        let id = self.next_id();
        self.pipelines.push(Pipeline { id, commit, git_ref, request });
        self.announce(&Event::Pipeline { id, number });
    }

    /// A status that names only a ref joins that ref's newest pipeline for the commit, or starts one.
    pub(super) fn pipeline_for(&mut self, commit: &str, git_ref: &str) -> Pipeline {
        let found =
            self.pipelines.iter().rfind(|it| it.commit == commit && it.git_ref == git_ref).cloned();
        found.unwrap_or_else(|| {
            let (id, commit, git_ref) = (self.next_id(), commit.to_owned(), git_ref.to_owned());
            let pipeline = Pipeline { id, commit, git_ref, request: None };
            self.pipelines.push(pipeline.clone());
            pipeline
        })
    }

    /// Any pipeline of the merge request itself outranks those of its branch, however new they are.
    pub(super) fn head_pipeline(&self, pull: &Pull) -> Option<&Pipeline> {
        let own = Some((pull.number, pull.head.clone()));
        let of_branch = || {
            self.pipelines.iter().rfind(|it| it.commit == pull.head && it.git_ref == pull.branch)
        };
        self.pipelines.iter().rfind(|it| it.request == own).or_else(of_branch)
    }
}

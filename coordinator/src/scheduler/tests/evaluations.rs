//! Tests of run evaluation. Runs are evaluated between batches, so anything can happen before an
//! evaluation is applied.

use kernelyard_model::RunId;

use super::*;

/// Returns a fleet whose only job has passed, and whose run has not been evaluated since.
async fn with_unevaluated_run(mut fleet: Fleet) -> Fleet {
    fleet.send([heard(node("a")), submit("run", &builds(1))]).await;
    fleet.commit_on(0, [passes(&fleet.job_of("a").await)]).await;
    assert_eq!(fleet.run().await, "running: passed passed");
    fleet
}

#[tokio::test]
async fn a_run_is_evaluated_after_a_restart() {
    for fleet in Fleet::on_each_database().await {
        let mut fleet = with_unevaluated_run(fleet).await;
        fleet.restart();
        fleet.send([]).await;
        assert_eq!(fleet.run().await, "finished: passed passed");
    }
}

#[tokio::test]
async fn an_answer_from_an_older_revision_is_discarded() {
    for fleet in Fleet::on_each_database().await {
        let mut fleet = with_unevaluated_run(fleet).await;
        let stale = fleet.evaluations(0).await;
        fleet.commit_on(0, [Event::Cancel(RunId(1), None)].into_iter().chain(stale)).await;
        assert_eq!(fleet.run().await, "running: passed passed");
        fleet.send([]).await;
        assert_eq!(fleet.run().await, "cancelled: passed passed");
    }
}

#[tokio::test]
async fn trials_that_two_coordinators_ask_for_start_once() {
    for mut fleet in Fleet::on_each_database().await {
        let run = new_run("run", &builds(2));
        let again =
            Event::Evaluated(RunId(1), Evaluation::first(&run.question, &Default::default(), 0));
        fleet.send([submission(run), again]).await;
        assert_eq!(fleet.run().await, "running: - -, - -");
    }
}

#[tokio::test]
async fn other_runs_are_placed_while_a_run_is_evaluated() {
    for fleet in Fleet::on_each_database().await {
        let mut fleet = with_unevaluated_run(fleet).await;
        fleet.commit_on(0, [submit("other", &builds(1))]).await;
        assert_eq!(fleet.jobs_of("a").await.len(), 1);
        assert_eq!(fleet.run().await, "running: passed passed");
    }
}

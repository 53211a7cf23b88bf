//! Tests which queued jobs busy agents fetch in advance, and who then gets them.

use super::*;

fn cells(count: usize, check: &str) -> String {
    let numbers = (0..count).collect_vec();
    format!(
        "axes = {{ os = 'debian-12', toolkit = 'cuda-12.9', n = {numbers:?} }}\n\
         compile.options = ['${{n}}']\n[[{check}]]\ncommand = ['x']"
    )
}

impl Fleet {
    /// Builds every cell of `file`, and then connects two agents with one GPU each.
    async fn start_tests(&mut self, file: &str) -> [Node; 2] {
        self.send([heard(Node { slots: 8, ..node("cpu") })]).await;
        let nodes = [gpu_node("a", 1), gpu_node("b", 1)];
        let drains =
            ["a", "b"].map(|node| Event::Drain { node: node.into(), reason: None, by: None });
        self.send(nodes.clone().map(heard).into_iter().chain(drains)).await;
        self.send([submit("run", file)]).await;
        self.finish("cpu").await;
        self.send(["a", "b"].map(|node| Event::Resume { node: node.into() })).await;
        self.wait(Duration::ZERO, &nodes).await;
        nodes
    }

    fn prefetches_of(&self, agent: &str) -> Vec<AttemptId> {
        let line = self.deciders[self.last].shared.notifier.line(agent).unwrap();
        line.prefetches.iter().map(|next| next.job.attempt()).collect()
    }
}

#[tokio::test]
async fn an_agent_gets_the_job_that_it_has_fetched_unless_an_older_one_has_waited_too_long() {
    for mut fleet in Fleet::on_each_database().await {
        let nodes = fleet.start_tests(&cells(6, "test")).await;
        let [older, newer] = ["a", "b"].map(|agent| fleet.prefetches_of(agent)[0]);
        assert!(older.job < newer.job);

        fleet.finish("b").await;
        assert_eq!(fleet.job_of("b").await.attempt, newer);

        fleet.wait(Duration::from_secs(5 * 60), &nodes).await;
        fleet.finish("b").await;
        assert_eq!(fleet.job_of("b").await.attempt, older);
        assert!(!fleet.prefetches_of("a").contains(&older));
    }
}

#[tokio::test]
async fn a_fetched_job_does_not_delay_one_of_higher_priority_and_is_dropped_with_its_run() {
    for mut fleet in Fleet::on_each_database().await {
        let nodes = fleet.start_tests(&cells(4, "test")).await;
        let fetched = fleet.prefetches_of("a")[0];
        let urgent = NewRun { priority: Priority::High, ..new_run("urgent", &cells(1, "test")) };
        fleet.send([heard(node("cpu")), submission(urgent)]).await;
        fleet.finish("cpu").await;
        fleet.finish("a").await;
        assert_ne!(fleet.job_of("a").await.attempt, fetched);

        fleet.send([Event::Cancel(RunId(1), None)]).await;
        fleet.wait(Duration::ZERO, &nodes).await;
        assert_eq!([fleet.prefetches_of("a"), fleet.prefetches_of("b")], [[]; 2]);
    }
}

#[tokio::test]
async fn an_agent_fetches_nothing_while_it_times_a_bench() {
    for mut fleet in Fleet::on_each_database().await {
        fleet.start_tests(&cells(4, "bench")).await;
        assert_eq!((fleet.job_of("a").await.gpus.len(), fleet.prefetches_of("a")), (1, vec![]));
    }
}

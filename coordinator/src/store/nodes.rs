//! Stores the state of a node that outlives its agents: drains, quarantines and strikes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kernelyard_model::Node;
use kernelyard_reports::Standing;

use super::{
    Result, Tx,
    sql::{Columns, Row, values},
};
use crate::member::{Hold, Member};

impl Tx {
    pub(crate) async fn node_names(&mut self, owner: &str) -> Result<Vec<String>> {
        self.all("SELECT name FROM nodes WHERE owner = $1", values![owner], |row| row.get("name"))
            .await
    }

    /// Returns a member for each agent of these nodes, and one for each node without an agent.
    pub(crate) async fn members(&mut self, owner: &str, names: &[String]) -> Result<Vec<Member>> {
        self.given(
            ("whose, wanted", names.iter().map(|name| values![owner, name]).collect()),
            "SELECT id, token_id, coalesce(agents.node, nodes.node) AS node, coalesce(agents.heard_at, nodes.heard_at) AS heard_at,
                    is_drained, drain_reason, drained_by, quarantined_until, quarantine_reason, strikes
             FROM given CROSS JOIN nodes LEFT JOIN agents ON agents.owner = nodes.owner AND agents.name = nodes.name
             WHERE nodes.owner = whose AND nodes.name = wanted",
            member,
        )
        .await
    }

    pub(crate) async fn unhealthy_gpus(&mut self, owner: &str) -> Result<UnhealthyGpus> {
        // With a join, PostgreSQL would read every node.
        let unhealthy = "SELECT (SELECT node FROM nodes WHERE owner = $1 AND name = sick_gpus.node) AS node, gpu, reason
                         FROM sick_gpus WHERE owner = $1 ORDER BY sick_gpus.node";
        let mut all = UnhealthyGpus::new();
        let add = |row: &Row| {
            let own = all.entry(row.record::<Node>("node")?.machine).or_default();
            Ok(own.insert(row.get("gpu")?, row.get("reason")?))
        };
        self.all(unhealthy, values![owner], add).await?;
        Ok(all)
    }

    /// Deletes nodes that have long had no agent. Nodes that are drained or have a quarantined GPU
    /// are kept until an operator resumes them.
    pub(crate) async fn forget_nodes(
        &mut self,
        owner: &str,
        unheard_since: Timestamp,
    ) -> Result<()> {
        let forget = "DELETE FROM nodes WHERE owner = $1 AND heard_at < $2 AND is_drained = 0
                        AND name NOT IN (SELECT node FROM sick_gpus WHERE owner = $1)
                        AND NOT EXISTS (SELECT 1 FROM agents WHERE owner = $1 AND agents.name = nodes.name)
                      RETURNING name";
        let names = self.all(forget, values![owner, unheard_since], |row| row.get("name")).await?;
        self.unread.nodes.extend(names);
        Ok(())
    }

    pub(crate) async fn drain_node(
        &mut self,
        owner: &str,
        node: &str,
        reason: Option<&str>,
        by: Option<&str>,
    ) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        let drain = "UPDATE nodes SET is_drained = 1, drain_reason = $3, drained_by = $4
                     WHERE owner = $1 AND name = $2";
        self.execute(drain, values![owner, node, reason, by]).await
    }

    pub(crate) async fn quarantine_node(
        &mut self,
        owner: &str,
        node: &str,
        reason: &str,
        until: Timestamp,
    ) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        self.execute(
            "UPDATE nodes SET quarantine_reason = $3, quarantined_until = $4 WHERE owner = $1 AND name = $2",
            values![owner, node, reason, until],
        )
        .await
    }

    pub(crate) async fn resume_node(&mut self, owner: &str, node: &str) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        let resume = "UPDATE nodes SET is_drained = 0, quarantined_until = NULL, strikes = 0 WHERE owner = $1 AND name = $2";
        self.execute(resume, values![owner, node]).await
    }

    pub(crate) async fn release_gpus(&mut self, owner: &str, node: &str) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        self.execute("DELETE FROM sick_gpus WHERE owner = $1 AND node = $2", values![owner, node])
            .await
    }

    pub(crate) async fn quarantine_gpu(
        &mut self,
        owner: &str,
        node: &str,
        gpu: &str,
        reason: &str,
    ) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        self.execute(
            "INSERT INTO sick_gpus (owner, node, gpu, reason) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            values![owner, node, gpu, reason],
        )
        .await
    }

    /// Adds a strike to a node, and returns its number of strikes.
    pub(crate) async fn add_strike(&mut self, owner: &str, node: &str) -> Result<u32> {
        self.unread.nodes.insert(node.to_owned());
        let strike = "UPDATE nodes SET strikes = strikes + 1 WHERE owner = $1 AND name = $2 RETURNING strikes";
        Ok(self.maybe(strike, values![owner, node], |row| row.get("strikes")).await?.unwrap_or(0))
    }

    pub(crate) async fn clear_strikes(&mut self, owner: &str, node: &str) -> Result<()> {
        self.unread.nodes.insert(node.to_owned());
        let clear = "UPDATE nodes SET strikes = 0 WHERE owner = $1 AND name = $2 AND strikes > 0";
        self.execute(clear, values![owner, node]).await
    }
}

fn member(row: &Row) -> Result<Member> {
    let hold =
        |standing, reason| Ok::<_, sqlx::Error>(Hold { standing, reason: row.maybe(reason)? });
    let (drain, quarantine) = (
        hold(Standing::Drained, "drain_reason")?,
        hold(Standing::Quarantined, "quarantine_reason")?,
    );
    let is_drained: bool = row.get("is_drained")?;
    Ok(Member {
        token: row.maybe("token_id")?,
        drain: is_drained.then_some(drain),
        drained_by: row.maybe("drained_by")?.filter(|_| is_drained),
        quarantine: row.maybe("quarantined_until")?.map(|until| (quarantine, until)),
        has_strikes: row.get::<u32>("strikes")? > 0,
        ..Member::new(row.maybe("id")?, Arc::new(row.record("node")?), row.get("heard_at")?)
    })
}

/// The reason for each GPU's quarantine, by machine and GPU key. A quarantine applies to all agents
/// on the machine.
pub(crate) type UnhealthyGpus = HashMap<String, BTreeMap<String, String>>;

//! Agents and their leases.

use jiff::Timestamp;
use kernelyard_matrix::{Node, RunId};
use sqlx::{Row, query, query_scalar, sqlite::SqliteRow};

use super::{Columns, Result, Tx, json, time};

#[derive(Clone, Debug)]
pub(crate) struct Agent {
    pub id: String,
    pub node: Node,
    pub lease_until: Timestamp,
    /// How many jobs it has been given and not ended.
    pub busy: u32,
}

impl Tx {
    pub(crate) async fn agents(&mut self, owner: &str) -> Result<Vec<Agent>> {
        let agent = |row: SqliteRow| {
            Ok(Agent {
                id: row.try_get("id")?,
                node: row.json("node")?,
                lease_until: time(row.try_get("lease_until")?)?,
                busy: row.try_get("busy")?,
            })
        };
        query(
            "SELECT *, (SELECT count(*) FROM jobs WHERE agent_id = agents.id AND state = 'running') AS busy
             FROM agents WHERE owner = $1 ORDER BY id",
        )
        .bind(owner)
        .try_map(agent)
        .fetch_all(&mut *self.0)
        .await
    }

    /// The agents that can be given the jobs of `run`.
    pub(crate) async fn agents_for(&mut self, run: RunId) -> Result<Vec<Agent>> {
        let owner = query_scalar("SELECT owner FROM runs WHERE id = $1").bind(run.0);
        let owner: String = owner.fetch_one(&mut *self.0).await?;
        self.agents(&owner).await
    }

    pub(crate) async fn renew_lease(
        &mut self,
        owner: &str,
        agent: &str,
        node: &Node,
        until: Timestamp,
    ) -> Result<()> {
        query(
            "INSERT INTO agents (id, owner, node, lease_until) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET node = $3, lease_until = $4",
        )
        .bind(agent)
        .bind(owner)
        .bind(json(node))
        .bind(until.as_millisecond())
        .execute(&mut *self.0)
        .await
        .map(drop)
    }

    pub(crate) async fn renew_every_lease(&mut self, owner: &str, until: Timestamp) -> Result<()> {
        let renew = query("UPDATE agents SET lease_until = $2 WHERE owner = $1");
        renew.bind(owner).bind(until.as_millisecond()).execute(&mut *self.0).await.map(drop)
    }

    pub(crate) async fn forget_agent(&mut self, agent: &str) -> Result<()> {
        query("DELETE FROM agents WHERE id = $1").bind(agent).execute(&mut *self.0).await.map(drop)
    }

    /// Every owner that has an agent or a run under way.
    pub(crate) async fn active_owners(&mut self) -> Result<Vec<String>> {
        query_scalar(
            "SELECT owner FROM agents UNION SELECT owner FROM runs WHERE state = 'running'",
        )
        .fetch_all(&mut *self.0)
        .await
    }
}

//! Connects one build's ccache to the fleet's compiler cache.
//!
//! ccache speaks HTTP to a port on loopback, and the agent passes each request on with the attempt's
//! ticket. The build thus needs no token, and reaches only its own project's entries.

use std::{io, net::Ipv4Addr};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    routing::get,
};
use kernelyard_proto::{Connection, MAX_MESSAGE_BYTES, v1};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The largest entry that is shared. The rest of a message is left for the ticket and the key.
const MOST_BYTES: usize = MAX_MESSAGE_BYTES - (1 << 20);

/// A server for one command, which stops when this value is dropped.
pub(super) struct FleetCache {
    /// The address for ccache. Its path is a secret, because other jobs can reach the port.
    pub url: String,
    _stop: DropGuard,
}

type Attempt = State<(Connection, v1::Ticket)>;

impl FleetCache {
    pub(super) async fn serve(coordinator: &Connection, ticket: &v1::Ticket) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let secret = uuid::Uuid::new_v4().simple();
        let url = format!("http://{}/{secret}", listener.local_addr()?);
        // ccache asks with HEAD before it stores an entry that it has just failed to get.
        let entry = get(read).put(write).head(async || StatusCode::NOT_FOUND);
        let routes = Router::new()
            .route(&format!("/{secret}/{{*key}}"), entry)
            .layer(DefaultBodyLimit::max(MOST_BYTES))
            .with_state((coordinator.clone(), ticket.clone()));
        let stop = CancellationToken::new();
        let server =
            axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
        tokio::spawn(server.into_future());
        Ok(Self { url, _stop: stop.drop_guard() })
    }
}

async fn read(
    State((coordinator, ticket)): Attempt,
    Path(key): Path<String>,
) -> Result<Bytes, StatusCode> {
    let request = v1::CompiledEntry { ticket: Some(ticket), key, data: Bytes::new() };
    let entry =
        coordinator.link().get_compiled(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    Some(entry.into_inner().data).filter(|data| !data.is_empty()).ok_or(StatusCode::NOT_FOUND)
}

async fn write(
    State((coordinator, ticket)): Attempt,
    Path(key): Path<String>,
    data: Bytes,
) -> StatusCode {
    match coordinator
        .link()
        .put_compiled(v1::CompiledEntry { ticket: Some(ticket), key, data })
        .await
    {
        Ok(_) => StatusCode::CREATED,
        Err(_) => StatusCode::BAD_GATEWAY,
    }
}

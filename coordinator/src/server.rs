//! Serving the API: on a port, and inside the process.

use std::{io, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{StatusCode, Version},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use kernelyard_proto::Connection;
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    service::Routes,
    transport::{self, Endpoint, Server, server::TcpIncoming},
};

/// Serves `routes` and `/healthz` for as long as the future is polled.
pub async fn serve(listener: TcpListener, routes: Routes) -> Result<(), transport::Error> {
    let grpc = routes.into_axum_router().layer(from_fn(only_http2));
    let router = Router::new().route("/healthz", get(async || "ok\n")).merge(grpc);
    Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(Duration::from_secs(20)))
        .add_routes(router.into())
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
}

/// A web page can make a browser post to loopback, but never in HTTP/2 without TLS.
async fn only_http2(request: Request, next: Next) -> Response {
    if request.version() == Version::HTTP_2 {
        return next.run(request).await;
    }
    (StatusCode::NOT_FOUND, "kernelyard serves gRPC and /healthz here\n").into_response()
}

/// The server's end of connections that never leave the process, so that no port is opened.
pub struct InProcess(mpsc::UnboundedReceiver<DuplexStream>);

impl InProcess {
    /// The connection can be handed out before there is anything to serve.
    pub fn new() -> (Self, Connection) {
        let (dialled, incoming) = mpsc::unbounded_channel();
        let dial = tower::service_fn(move |_| {
            let (near, far) = tokio::io::duplex(1 << 20);
            let sent =
                dialled.send(far).map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused));
            std::future::ready(sent.map(|()| TokioIo::new(near)))
        });
        let channel = Endpoint::from_static("http://in-process").connect_with_connector_lazy(dial);
        (Self(incoming), channel.into())
    }

    pub async fn serve(self, routes: Routes) -> Result<(), transport::Error> {
        let incoming = UnboundedReceiverStream::new(self.0).map(io::Result::Ok);
        Server::builder().add_routes(routes).serve_with_incoming(incoming).await
    }
}

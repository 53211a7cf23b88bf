//! A channel to any one of a fleet's coordinators. It stays with that one until it fails.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use tokio::{sync::Mutex, time::timeout};
use tonic::{
    Code, Status,
    body::Body,
    transport::{Channel, Endpoint, Error},
};
use tower::{Service, ServiceExt};

const HEALTH_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Rota {
    InProcess(Channel),
    Remote(Arc<Remote>),
}

pub struct Remote {
    /// Even one is dialled anew after a failure, since a load balancer may have others behind it.
    endpoints: Vec<Endpoint>,
    turn: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    /// It only grows, so that the many calls which fail with one coordinator pass over no other.
    number: usize,
    channel: Option<Channel>,
}

impl Rota {
    pub(crate) fn new(endpoints: Vec<Endpoint>) -> Self {
        Self::Remote(Remote { endpoints, turn: Mutex::default() }.into())
    }
}

impl Remote {
    /// To the first that is healthy, or else to the last, whose call will then tell what is wrong.
    async fn channel(&self) -> (usize, Channel) {
        let mut turn = self.turn.lock().await;
        let last = turn.number + self.endpoints.len() - 1;
        loop {
            if let Some(channel) = &turn.channel {
                return (turn.number, channel.clone());
            }
            let channel = self.endpoints[turn.number % self.endpoints.len()].connect_lazy();
            if turn.number == last || is_healthy(channel.clone()).await {
                turn.channel = Some(channel);
            } else {
                turn.number += 1;
            }
        }
    }

    /// The call is not repeated here: its body is spent, and its caller knows whether it may be.
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Error> {
        let (number, channel) = self.channel().await;
        let answer = channel.oneshot(request).await;
        // One that has lost its database still answers.
        let status = answer.as_ref().map(|it| Status::from_header_map(it.headers()));
        if status.map_or(true, |it| it.is_some_and(|it| it.code() == Code::Unavailable)) {
            let mut turn = self.turn.lock().await;
            if turn.number == number {
                *turn = Turn { number: number + 1, channel: None };
            }
        }
        answer
    }
}

async fn is_healthy(channel: Channel) -> bool {
    let request = Request::get("/healthz").body(Body::empty()).expect("the path is valid");
    let answer = timeout(HEALTH_LIMIT, channel.oneshot(request)).await;
    matches!(answer, Ok(Ok(answer)) if answer.status().is_success())
}

impl Service<Request<Body>> for Rota {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.clone() {
            Self::InProcess(channel) => channel.oneshot(request).boxed(),
            Self::Remote(remote) => remote.call(request).boxed(),
        }
    }
}

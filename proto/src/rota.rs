//! A channel to any one of a fleet's coordinators. It stays with that one until it fails.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use tokio::sync::Mutex;
use tonic::{
    Code, Status,
    body::Body,
    transport::{Channel, Endpoint, Error},
};
use tower::{Service, ServiceExt};

#[derive(Clone)]
pub enum Rota {
    One(Channel),
    Several(Arc<Several>),
}

pub struct Several {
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
        match &endpoints[..] {
            [only] => Self::One(only.connect_lazy()),
            _ => Self::Several(Several { endpoints, turn: Mutex::default() }.into()),
        }
    }
}

impl Several {
    async fn channel(&self) -> Result<(usize, Channel), Error> {
        let mut turn = self.turn.lock().await;
        let last = turn.number + self.endpoints.len() - 1;
        loop {
            if let Some(channel) = &turn.channel {
                return Ok((turn.number, channel.clone()));
            }
            match self.endpoints[turn.number % self.endpoints.len()].connect().await {
                Ok(channel) => turn.channel = Some(channel),
                Err(error) if turn.number == last => return Err(error),
                Err(_) => turn.number += 1,
            }
        }
    }

    /// The call is not repeated here: its body is spent, and its caller knows whether it may be.
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Error> {
        let (number, channel) = self.channel().await?;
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

impl Service<Request<Body>> for Rota {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.clone() {
            Self::One(channel) => channel.oneshot(request).boxed(),
            Self::Several(several) => several.call(request).boxed(),
        }
    }
}

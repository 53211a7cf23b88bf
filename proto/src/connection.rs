//! Clients of the services, all with the same limits.

use std::{error::Error, str::FromStr, time::Duration};

use kernelyard_matrix::Run;
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint, Uri},
};

use crate::v1::{
    GetRunRequest, blobs_client::BlobsClient, link_client::LinkClient,
    reports_client::ReportsClient, runs_client::RunsClient,
};

/// Room for the largest plan in one message.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A way to a coordinator. It connects when first used, and again after a break.
#[derive(Clone, Debug)]
pub struct Connection(Channel);

impl Connection {
    pub fn runs(&self) -> RunsClient<Channel> {
        RunsClient::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn blobs(&self) -> BlobsClient<Channel> {
        BlobsClient::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn link(&self) -> LinkClient<Channel> {
        LinkClient::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn reports(&self) -> ReportsClient<Channel> {
        ReportsClient::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// The run with this number, or `latest`.
    pub async fn run(&self, name: &str) -> Result<Run, Status> {
        let request = GetRunRequest { run: name.to_owned() };
        Ok(self.runs().get_run(request).await?.into_inner().try_into()?)
    }
}

impl From<Channel> for Connection {
    fn from(channel: Channel) -> Self {
        Self(channel)
    }
}

/// Reads a URL. This must happen inside a tokio runtime.
impl FromStr for Connection {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
        let endpoint = Endpoint::from(uri.ok_or("write it as in http://127.0.0.1:7421")?)
            .connect_timeout(Duration::from_secs(10))
            .http2_keep_alive_interval(Duration::from_secs(10));
        Ok(Self(endpoint.connect_lazy()))
    }
}

/// A failed call in words: the server's own, or else the root of the transport's trouble.
pub fn describe(status: &Status) -> String {
    match std::iter::successors(status.source(), |&error| error.source()).last() {
        Some(cause) => format!("cannot reach the coordinator: {cause}"),
        None if status.message().is_empty() => {
            format!("the coordinator answered: {}", status.code())
        }
        None => status.message().to_owned(),
    }
}

/// Whether the same call may go through later: the coordinator is away, or could not write.
pub fn is_transient(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// Repeats a call for as long as its trouble may pass.
pub async fn persist<T, F>(mut call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    loop {
        match call().await {
            Err(status) if is_transient(&status) => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            answer => return answer,
        }
    }
}

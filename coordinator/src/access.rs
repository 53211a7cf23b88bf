//! Who may call what. Every request from the network passes here.

use std::{borrow::Cow, net::IpAddr, sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{HeaderName, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use jiff::Timestamp;
use kernelyard_matrix::{Role, Token};
use kernelyard_proto::{SIGN_IN_PATH, TOKEN_COOKIE};
use kernelyard_sources::Digest;
use tonic::{Code, Status};

use crate::{Services, store::Tx};

const PREFIX: &str = "ky_";
/// Of a token's hex digits, these first ones are its id. The other 48 are its secret.
const ID_DIGITS: usize = 12;

/// Whether runs, logs, tables and the fleet can be read without a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Open,
    /// Open, but not under a name: any web page could point its own at loopback.
    ByAddress,
    WithToken,
}

enum Demand {
    Nothing,
    Reading,
    AnyOf(&'static [Role]),
}

/// What is not listed takes an admin, so that a new call is closed until somebody opens it.
fn demand(path: &str) -> Demand {
    let path = path.trim_start_matches('/').trim_start_matches("kernelyard.v1.");
    match path.split_once('/').unwrap_or((path, "")) {
        ("healthz", "") | ("grpc.health.v1.Health", _) => Demand::Nothing,
        // A hook is verified by its project's secret.
        ("hooks" | "assets", _) | ("sign-in" | "sign-out", "") => Demand::Nothing,
        (
            "Runs",
            "GetRun" | "WatchRun" | "ListRuns" | "ReadLog" | "GetCell" | "ListAcceptances",
        )
        | (
            "Reports",
            "ListProjects" | "GetOverview" | "GetTable" | "GetSinceLast" | "GetChanges",
        )
        | ("Nodes", "GetFleet")
        | ("Schedules", "ListSchedules")
        | ("" | "fleet" | "metrics", "")
        | ("api" | "projects" | "runs", _)
        | ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => {
            Demand::Reading
        }
        // These cost too much to be public.
        ("Reports", "Query" | "Export") => Demand::AnyOf(&[Role::Read]),
        // A source is never public, and an agent must also show a ticket.
        ("Runs", "GetFile") => Demand::AnyOf(&[Role::Read]),
        ("Blobs", "Get") => Demand::AnyOf(&[Role::Read, Role::Agent]),
        (
            "Runs",
            "Plan" | "Submit" | "Retry" | "Blame" | "Bisect" | "Compare" | "Gate" | "Accept"
            | "CancelRun",
        )
        | ("Schedules", "FireSchedule")
        | ("Blobs", "FindMissing" | "Put") => Demand::AnyOf(&[Role::Submit]),
        ("Link", _) => Demand::AnyOf(&[Role::Agent]),
        _ => Demand::AnyOf(&[Role::Admin]),
    }
}

/// The token behind a request, with its hash. One from inside the process has none.
#[derive(Clone, Default)]
pub(crate) struct Caller(Option<(Token, Digest)>);

impl Caller {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get::<Self>().cloned().unwrap_or_default()
    }

    pub(crate) fn token_id(&self) -> Option<String> {
        self.0.as_ref().map(|(token, _)| token.id.clone())
    }

    pub(crate) fn is_agent(&self) -> bool {
        self.0.as_ref().is_some_and(|(token, _)| token.role == Role::Agent)
    }

    /// For a stream, which may outlast its token.
    pub(crate) async fn confirm(&self, services: &Services) -> Result<(), Status> {
        match &self.0 {
            Some((_, hash)) => Self::with_hash(services, hash.clone()).await.map(drop),
            None => Ok(()),
        }
    }

    async fn with_hash(services: &Services, hash: Digest) -> Result<Self, Status> {
        match services.shared.passes.token(&services.store, &hash).await? {
            Some(token) if token.expires_at.is_some_and(|end| end < Timestamp::now()) => {
                Err(Status::unauthenticated(format!("the token {} has expired", token.id)))
            }
            Some(token) if token.revoked_at.is_none() => Ok(Self(Some((token, hash)))),
            Some(token) => {
                Err(Status::unauthenticated(format!("the token {} has been revoked", token.id)))
            }
            None => Err(Status::unauthenticated("the coordinator does not know this token")),
        }
    }
}

/// Stores a new token, and returns it.
pub(crate) async fn issue(
    tx: &mut Tx,
    role: Role,
    name: Option<String>,
    life: Option<Duration>,
) -> sqlx::Result<String> {
    let mut bytes = [0; ID_DIGITS / 2 + 24];
    getrandom::fill(&mut bytes).expect("the OS has random numbers");
    let (token, created_at) = (format!("{PREFIX}{}", hex::encode(bytes)), tx.now().await?);
    let (id, expires_at) = (id_of(&token).to_owned(), life.map(|life| created_at + life));
    let record = Token { id, role, name, created_at, expires_at, revoked_at: None };
    tx.insert_token(&record, hash_of(&token).as_str()).await?;
    Ok(token)
}

pub(crate) fn id_of(token: &str) -> &str {
    token.get(..PREFIX.len() + ID_DIGITS).unwrap_or(token)
}

fn hash_of(token: &str) -> Digest {
    Digest::of(token.as_bytes())
}

pub(crate) async fn guard(
    State((services, reading)): State<(Arc<Services>, Reading)>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_open = match reading {
        Reading::Open => true,
        Reading::ByAddress => is_by_address(&request),
        Reading::WithToken => false,
    };
    let token = token_of(&request);
    match admit(&services, is_open, request.uri().path(), token.as_deref()).await {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(status) => {
            tracing::debug!(path = request.uri().path(), "refused: {}", status.message());
            services.metrics.refusals.with_label_values(&[format!("{:?}", status.code())]).inc();
            let is_the_tokens =
                matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied);
            if is_grpc(&request) {
                status.into_http()
            } else if is_the_tokens && text(&request, header::ACCEPT).contains("text/html") {
                to_sign_in(&request, token.is_some())
            } else {
                in_plain_http(&status)
            }
        }
    }
}

fn text(request: &Request, name: HeaderName) -> Cow<'_, str> {
    String::from_utf8_lossy(request.headers().get(name).map_or(&[], |it| it.as_bytes()))
}

/// A browser sends its cookie unasked, so that counts only where nothing is changed.
fn token_of(request: &Request) -> Option<String> {
    let cookie = || {
        let lines = request.headers().get_all(header::COOKIE).iter().flat_map(|it| it.to_str());
        let mut cookies =
            lines.flat_map(|it| it.split(';')).flat_map(|it| it.trim().split_once('='));
        cookies
            .find(|it| it.0 == TOKEN_COOKIE && request.method().is_safe() && !is_grpc(request))
            .map(|it| it.1)
    };
    text(request, header::AUTHORIZATION)
        .split_whitespace()
        .nth(1)
        .or_else(cookie)
        .map(str::to_owned)
}

fn is_by_address(request: &Request) -> bool {
    let host =
        request.uri().authority().cloned().or_else(|| text(request, header::HOST).parse().ok());
    host.is_some_and(|it| {
        it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn to_sign_in(request: &Request, was_refused: bool) -> Response {
    let here = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let here: String = url::form_urlencoded::byte_serialize(here.as_bytes()).collect();
    let note = if was_refused { "&refused" } else { "" };
    Redirect::to(&format!("{SIGN_IN_PATH}?next={here}{note}")).into_response()
}

/// A token that is shown must be good, even where none is needed: its holder would want to know.
async fn admit(
    services: &Services,
    is_open: bool,
    path: &str,
    token: Option<&str>,
) -> Result<Caller, Status> {
    let roles: &[_] = match demand(path) {
        Demand::Nothing => return Ok(Caller::default()),
        Demand::Reading if is_open => &[],
        Demand::Reading => &[Role::Read],
        Demand::AnyOf(roles) => roles,
    };
    let caller = match token {
        Some(token) => Caller::with_hash(services, hash_of(token)).await?,
        None => Caller::default(),
    };
    match (&caller.0, roles.first()) {
        (_, None) => Ok(caller),
        (Some((token, _)), _) if roles.iter().any(|&role| token.role.includes(role)) => Ok(caller),
        (Some((token, _)), Some(role)) => Err(Status::permission_denied(format!(
            "this takes a token with the role `{role}`, and {} has `{}`",
            token.id, token.role
        ))),
        (None, Some(role)) => Err(Status::unauthenticated(format!(
            "this takes a token: ask the fleet's admin for one from \
             `kernelyard token create --role {role}`, and put it in KERNELYARD_TOKEN"
        ))),
    }
}

pub(crate) fn is_grpc(request: &Request) -> bool {
    let kind = request.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) fn in_plain_http(status: &Status) -> Response {
    let text = format!("{}\n", status.message());
    match status.code() {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
    }
}

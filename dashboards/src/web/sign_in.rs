//! Verifies a browser's token and stores it in a cookie.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use futures::future::BoxFuture;
use kernelyard_proto::{SIGN_IN_PATH, TOKEN_COOKIE};
use maud::html;
use tonic::{Code, Status};
use url::form_urlencoded;

use super::{
    frame::Page,
    visit::{Host, Visit},
};

const MONTH_SECONDS: u32 = 30 * 24 * 60 * 60;

/// Fails unless the token may read the pages.
pub type TokenCheck = Arc<dyn Fn(String) -> BoxFuture<'static, Result<(), Status>> + Send + Sync>;

/// The link that `serve` prints has its token in the query.
pub(super) async fn form(State(host): State<Host>, visit: Visit, headers: HeaderMap) -> Response {
    let next = visit.one("next").unwrap_or_default();
    match visit.one("token") {
        Some(token) => sign_in(&host, &visit, &headers, &token, &next).await,
        None => page(&visit, &next, visit.has("refused")),
    }
}

fn page(visit: &Visit, next: &str, was_refused: bool) -> Response {
    let body = html! {
        form.card.sign-in method="post" action=(SIGN_IN_PATH) {
            h1 { "Sign in" }
            @if was_refused { p.alert role="alert" { "That token is unknown or revoked, or may not read." } }
            label { span { "Token" } input type="password" name="token" required autofocus autocomplete="current-password"; }
            input type="hidden" name="next" value=(next);
            button { "Sign in" }
            p.quiet { "The fleet's admin can make you one. The pages need no more than this:" }
            pre.command { "kernelyard token create --role read" }
        }
    };
    visit.show(&Page::new("Sign in", body))
}

pub(super) async fn enter(
    State(host): State<Host>,
    visit: Visit,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let field = |name| form_urlencoded::parse(&body).find(|it| it.0 == name).unwrap_or_default().1;
    sign_in(&host, &visit, &headers, field("token").trim(), &field("next")).await
}

async fn sign_in(
    host: &Host,
    visit: &Visit,
    headers: &HeaderMap,
    token: &str,
    next: &str,
) -> Response {
    match (host.check_token)(token.to_owned()).await {
        Ok(()) => set_cookie(visit, headers, (token, MONTH_SECONDS), local(next)),
        Err(status) if status.code() == Code::Unavailable => visit.refuse(&status),
        Err(_) => (StatusCode::FORBIDDEN, page(visit, next, true)).into_response(),
    }
}

pub(super) async fn leave(visit: Visit, headers: HeaderMap) -> Response {
    set_cookie(&visit, &headers, ("", 0), "/")
}

fn set_cookie(
    visit: &Visit,
    headers: &HeaderMap,
    (token, seconds): (&str, u32),
    next: &str,
) -> Response {
    // A link that is opened from a terminal comes from no site.
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
        return (StatusCode::FORBIDDEN, "Another site cannot sign you in or out.\n")
            .into_response();
    }
    let secure =
        if visit.site.root().is_some_and(|it| it.starts_with("https")) { "; Secure" } else { "" };
    // Lax, so that a link on a forge finds its reader signed in.
    let cookie = format!(
        "{TOKEN_COOKIE}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("{}{next}", visit.prefix)))
        .into_response()
}

/// Only ever a page of this server. To a browser, a backslash is a slash and a tab is nothing.
fn local(next: &str) -> &str {
    let is_plain = next.bytes().all(|it| it.is_ascii_graphic() && it != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn signing_in_leads_to_no_other_site() {
        assert_eq!(super::local("/runs/1?a=%2F"), "/runs/1?a=%2F");
        for next in
            ["", "//far.test", "/\\far.test", "/\t/far.test", "https://far.test", "javascript:1"]
        {
            assert_eq!(super::local(next), "/");
        }
    }
}

//! Handing a browser's token to its cookie. Whether the token is good shows on the next page.

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use kernelyard_proto::{SIGN_IN_PATH, TOKEN_COOKIE};
use maud::html;
use url::form_urlencoded;

use super::{frame::Page, visit::Visit};

const MONTH_SECONDS: u32 = 30 * 24 * 60 * 60;

pub(super) async fn form(visit: Visit) -> Response {
    page(&visit, &visit.one("next").unwrap_or_default(), visit.has("refused"))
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

pub(super) async fn enter(visit: Visit, headers: HeaderMap, body: Bytes) -> Response {
    let field = |name| form_urlencoded::parse(&body).find(|it| it.0 == name).unwrap_or_default().1;
    let (token, next) = (field("token"), field("next"));
    let is_token = |it: &str| {
        (1..200).contains(&it.len())
            && it.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    if !is_token(token.trim()) {
        return (StatusCode::BAD_REQUEST, page(&visit, &next, true)).into_response();
    }
    set_cookie(&visit, &headers, (token.trim(), MONTH_SECONDS), local(&next))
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
    if headers.get("sec-fetch-site").is_some_and(|it| it != "same-origin") {
        return (StatusCode::FORBIDDEN, "Another site cannot sign you in or out.\n")
            .into_response();
    }
    let secure =
        if visit.site.root().is_some_and(|it| it.starts_with("https")) { "; Secure" } else { "" };
    // Lax, so that a link on a forge finds its reader signed in.
    let cookie = format!(
        "{TOKEN_COOKIE}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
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

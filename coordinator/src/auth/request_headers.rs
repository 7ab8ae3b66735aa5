//! What the headers of a request say about its credentials and its origin.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::Version;
use axum::http::header::{AUTHORIZATION, AsHeaderName, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;

use super::error::AccessError;

pub(super) fn get_bearer_token<B>(request: &Request<B>) -> Result<&str, AccessError> {
    match get_header(request, AUTHORIZATION).and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token),
        _ => Err(AccessError::MissingToken),
    }
}

/// Prevents DNS rebinding, in which a web page makes its own host name resolve to this machine.
pub(super) fn check_loopback_host<B>(request: &Request<B>) -> Result<(), AccessError> {
    let host_header: Option<Authority> = get_header(request, HOST).and_then(|host| host.parse().ok());
    let host = request.uri().host().or(host_header.as_ref().map(Authority::host)).unwrap_or_default();
    let is_loopback_address =
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if host == "localhost" || is_loopback_address { Ok(()) } else { Err(AccessError::NonLoopbackHost) }
}

/// Whether a browser sent `request` for a page of another origin. Without tokens, that page would be an admin.
pub(super) fn is_cross_origin<B>(request: &Request<B>) -> bool {
    // A proxy may rewrite `Host`, so the browser's own result takes precedence. Plain HTTP has it only on loopback.
    if let Some(site) = request.headers().get("sec-fetch-site") {
        return site != "same-origin";
    }
    let host = request.uri().authority().map(Authority::as_str).or_else(|| get_header(request, HOST));
    let origin_host = get_header(request, ORIGIN).and_then(|origin| Some(origin.split_once("://")?.1));
    request.headers().contains_key(ORIGIN) && (origin_host.is_none() || origin_host != host)
}

/// A web page can set the content type, but browsers do not speak HTTP/2 without a certificate for the page's host.
pub(super) fn is_grpc_request<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
        && get_header(request, CONTENT_TYPE).is_some_and(|content_type| content_type.starts_with("application/grpc"))
}

pub(super) fn get_header<B>(request: &Request<B>, name: impl AsHeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

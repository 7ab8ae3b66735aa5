//! `AuthService`: tells a client how to sign in.

use stemloop_proto::auth_service_server::AuthService;
use stemloop_proto::{GetSignInConfigRequest, GetSignInConfigResponse};
use tonic::{Request, Response, Status};

use super::RpcResult;
use crate::auth::Authenticator;

pub(crate) struct AuthServiceImpl {
    pub authenticator: Authenticator,
}

#[tonic::async_trait]
impl AuthService for AuthServiceImpl {
    async fn get_sign_in_config(&self, _: Request<GetSignInConfigRequest>) -> RpcResult<GetSignInConfigResponse> {
        let (provider, sign_in) = self.authenticator.find_sign_in_provider().ok_or_else(create_no_sign_in_error)?;
        Ok(Response::new(GetSignInConfigResponse {
            issuer: provider.get_config().issuer.clone(),
            client_id: sign_in.cli_client_id,
            scopes: sign_in.scopes,
        }))
    }
}

pub(crate) fn create_no_sign_in_error() -> Status {
    Status::failed_precondition("no issuer in its access file has `sign_in`; use a token")
}

//! `RegistryService`: reads and changes the model registry.

use futures::{StreamExt, TryStreamExt, stream};
use stemloop_core::identifier::is_valid_identifier;
use stemloop_core::registry_target::Alias;
use stemloop_proto::registry_service_server::RegistryService;
use stemloop_proto::{
    GetLineageRequest, GetLineageResponse, GetModelRequest, GetModelResponse, ListModelsRequest, ListModelsResponse,
    PromoteRequest, PromoteResponse, RollBackRequest, RollBackResponse, SetPolicyRequest, SetPolicyResponse,
    parse_attempt_id, parse_field, select_page,
};
use stemloop_store::Store;
use stemloop_store::registry::{AuditInfo, Promotion, RegisteredModel};
use tonic::{Request, Response, Status};

use super::RpcResult;
use crate::audit::AuditScope;
use crate::auth::Principal;
use crate::error::Error;

const MAX_CONCURRENT_READS: usize = 32;

pub(crate) struct RegistryServiceImpl {
    pub store: Store,
}

#[tonic::async_trait]
impl RegistryService for RegistryServiceImpl {
    async fn list_models(&self, request: Request<ListModelsRequest>) -> RpcResult<ListModelsResponse> {
        let request = request.into_inner();
        let registry = self.store.registry();
        let names = registry.list_model_names().await.map_err(Error::from)?;
        let page = select_page(names, request.page_size, &request.page_token)?;
        let models: Vec<RegisteredModel> = stream::iter(page.items)
            .map(|name| async move { registry.get_model_or_empty(&name).await })
            .buffered(MAX_CONCURRENT_READS)
            .try_collect()
            .await
            .map_err(Error::from)?;
        Ok(Response::new(ListModelsResponse {
            models: models.iter().map(Into::into).collect(),
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    async fn get_model(&self, request: Request<GetModelRequest>) -> RpcResult<GetModelResponse> {
        let name = request.into_inner().name;
        check_identifier("name", &name)?;
        let model = self.store.registry().get_model(&name).await.map_err(Error::from)?;
        Ok(Response::new(GetModelResponse { model: Some((&model).into()) }))
    }

    async fn get_lineage(&self, request: Request<GetLineageRequest>) -> RpcResult<GetLineageResponse> {
        let request = request.into_inner();
        check_identifier("model", &request.model)?;
        check_identifier("version", &request.version)?;
        let version = self.store.registry().get_version(&request.model, &request.version).await.map_err(Error::from)?;
        let attempt = version.get_attempt_id();
        let lineage = self.store.lineages().get_lineage(version.model_set_sha256, Some(&attempt)).await;
        let lineage = lineage.map_err(Error::from)?;
        Ok(Response::new(GetLineageResponse { version: Some((&version).into()), lineage: Some((&lineage).into()) }))
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> RpcResult<PromoteResponse> {
        let (audit, scope) = start_audit(&request, &request.get_ref().target)?;
        let request = request.into_inner();
        let attempt = (!request.attempt.is_empty()).then(|| parse_attempt_id("attempt", &request.attempt));
        let promotion = Promotion {
            model_set_sha256: parse_field("model_set_sha256", &request.model_set_sha256)?,
            attempt: attempt.transpose()?,
            target: parse_field("target", &request.target)?,
            // Version numbers start at 1, so 0 also means that the alias must not exist.
            expected_version: Some(request.expected_version.filter(|&number| number > 0)),
            expected_policy: None,
            is_by_run: false,
            audit,
        };
        let registration = self.store.registry().promote(&promotion).await.map_err(Error::from)?;
        scope.set_detail(&registration.version);
        tracing::info!("{} promoted {} to {}", promotion.audit.author, registration.version, promotion.target);
        Ok(Response::new(PromoteResponse { registration: Some((&registration).into()) }))
    }

    async fn roll_back(&self, request: Request<RollBackRequest>) -> RpcResult<RollBackResponse> {
        let (audit, scope) = start_audit(&request, &request.get_ref().alias)?;
        let request = request.into_inner();
        let alias: Alias = parse_field("alias", &request.alias)?;
        let registration =
            self.store.registry().roll_back(&alias, request.expected_version, &audit).await.map_err(Error::from)?;
        scope.set_detail(&registration.version);
        tracing::info!("{} rolled {alias} back to {}", audit.author, registration.version);
        Ok(Response::new(RollBackResponse { registration: Some((&registration).into()) }))
    }

    async fn set_policy(&self, request: Request<SetPolicyRequest>) -> RpcResult<SetPolicyResponse> {
        let (audit, scope) = start_audit(&request, &request.get_ref().alias)?;
        let (alias, policy) = request.into_inner().into_parts()?;
        self.store.registry().set_policy(&alias, policy.as_ref(), &audit).await.map_err(Error::from)?;
        scope.set_detail(&serde_json::json!(policy).to_string());
        tracing::info!("{} set the policy of {alias}", audit.author);
        Ok(Response::new(SetPolicyResponse {}))
    }
}

/// Returns the author for the registry's own history, and the scope of the audit record, whose target it sets.
fn start_audit<T>(request: &Request<T>, target: &str) -> Result<(AuditInfo, AuditScope), Status> {
    let principal = Principal::from_request(request)?;
    principal.audit.set_target(target);
    Ok((AuditInfo::now(&principal.get_audit_name()), principal.audit))
}

/// The value becomes part of a path in the store. It is not quoted, since it may be long.
fn check_identifier(field: &str, value: &str) -> Result<(), Status> {
    if is_valid_identifier(value) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("`{field}` must be an identifier of letters, digits, `.`, `_` and `-`")))
}

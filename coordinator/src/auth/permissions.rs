//! The authorization table: the roles that each HTTP route and gRPC method requires.

use stemloop_core::access::Role::{self, Admin, Submitter, Viewer, Worker};

/// The condition under which a request is passed to its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessRule {
    /// No token is required.
    Public,
    /// The token's role must include one of these roles.
    AnyRole(&'static [Role]),
}

/// Returns `None` if `path` has no entry, in which case every request for it is refused.
pub(super) fn find_access_rule(path: &str) -> Option<AccessRule> {
    let roles: &[Role] = match path {
        "/" | "/healthz" | "/auth/config" | "/auth/start" | "/auth/redeem" | "/auth/refresh" => {
            return Some(AccessRule::Public);
        }
        "/metrics" | "/api/demand" | "/api/examples" | "/api/lineage" | "/api/log" | "/api/models" | "/api/run"
        | "/api/runs" | "/api/workers" | "/api/final_report" | "/api/leaderboard" | "/api/session" | "/api/version" => {
            &[Viewer]
        }
        "/api/cancel" => return find_grpc_access_rule("stemloop.v1.RunService", "CancelRun"),
        "/api/promote" => return find_grpc_access_rule("stemloop.v1.RegistryService", "Promote"),
        "/api/rollback" => return find_grpc_access_rule("stemloop.v1.RegistryService", "RollBack"),
        _ => {
            let (service, method) = path.strip_prefix('/')?.split_once('/')?;
            return find_grpc_access_rule(service, method);
        }
    };
    Some(AccessRule::AnyRole(roles))
}

fn find_grpc_access_rule(service: &str, method: &str) -> Option<AccessRule> {
    let roles: &[Role] = match service {
        "grpc.health.v1.Health" => return Some(AccessRule::Public),
        "stemloop.v1.AuthService" if method == "GetSignInConfig" => return Some(AccessRule::Public),
        "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection" => &[Viewer],
        "stemloop.v1.RunService" => match method {
            "GetRun" | "WatchRun" | "GetLog" | "ListRuns" | "ListWorkers" => &[Viewer],
            "Submit" | "SubmitExperiment" | "GetSubmission" | "CancelRun" | "DeleteRun" | "CheckCluster" => {
                &[Submitter]
            }
            "DeleteModel" => &[Admin],
            _ => return None,
        },
        "stemloop.v1.RegistryService" => match method {
            "ListModels" | "GetModel" | "GetLineage" => &[Viewer],
            "Promote" | "RollBack" | "SetPolicy" => &[Admin],
            _ => return None,
        },
        "stemloop.v1.StoreService" => match method {
            "GetStore" => &[Viewer],
            "GetObject" | "ListObjects" => &[Viewer, Worker],
            "PutObject" => &[Submitter, Worker],
            "DeleteObject" => &[Worker],
            _ => return None,
        },
        // Any method, so that a worker of another version is told about the version mismatch.
        "stemloop.v1.WorkerService" => &[Worker],
        _ => return None,
    };
    Some(AccessRule::AnyRole(roles))
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_grpc_method_has_an_entry() {
        let mut paths = Vec::new();
        for file in FileDescriptorSet::decode(stemloop_proto::DESCRIPTORS).unwrap().file {
            for service in &file.service {
                let prefix = format!("/{}.{}", file.package(), service.name());
                paths.extend(service.method.iter().map(|method| format!("{prefix}/{}", method.name())));
            }
        }
        assert!(paths.iter().any(|path| path.ends_with("/WatchRun")), "{paths:?}");
        paths.retain(|path| find_access_rule(path).is_none());
        assert_eq!(paths, [""; 0]);
    }
}

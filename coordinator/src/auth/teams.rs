//! Selects the team of a submission, and applies the limits that are checked at that time.

use stemloop_config::access::{AccessConfig, TeamConfig};
use stemloop_core::access::Role;
use tonic::Status;

use super::principal::Principal;

/// If a team has this name, it takes the submissions of principals that have no team.
const DEFAULT_TEAM: &str = "default";

/// The team for which a principal submits.
pub(crate) struct Team {
    pub name: String,
    pub config: TeamConfig,
}

impl Team {
    /// Returns `None` if there are no teams, or if `principal` is an admin who has none and names none.
    pub fn select(principal: &Principal, access: &AccessConfig) -> Result<Option<Self>, Status> {
        let principal_name = principal.get_audit_name();
        let is_admin = principal.role == Role::Admin;
        let mut own_teams: Vec<&str> = principal.teams.iter().map(String::as_str).collect();
        if own_teams.is_empty() && !is_admin && access.teams.contains_key(DEFAULT_TEAM) {
            own_teams.push(DEFAULT_TEAM);
        }
        let name = match (principal.requested_team.as_deref(), &own_teams[..]) {
            (Some(name), _) if is_admin || own_teams.contains(&name) => name,
            (Some(name), _) => {
                return Err(Status::permission_denied(format!("{principal_name} is not a member of team {name}")));
            }
            (None, []) if is_admin || access.teams.is_empty() => return Ok(None),
            (None, []) => {
                return Err(Status::permission_denied(format!(
                    "{principal_name} belongs to no team in the access file"
                )));
            }
            (None, [name]) => name,
            (None, names) => {
                let names = names.join(", ");
                return Err(Status::invalid_argument(format!(
                    "select one of the teams {names} with --team or STEMLOOP_TEAM"
                )));
            }
        };
        let config =
            access.teams.get(name).ok_or_else(|| Status::invalid_argument(format!("there is no team {name}")))?;
        Ok(Some(Self { name: name.to_owned(), config: config.clone() }))
    }

    pub fn check_priority(&self, priority: i32) -> Result<(), Status> {
        let Self { name, config: TeamConfig { max_priority, .. } } = self;
        if priority > *max_priority {
            let message =
                format!("`resources.priority` must be at most {max_priority} for team {name}, got {priority}");
            return Err(Status::permission_denied(message));
        }
        Ok(())
    }
}

//! The state of one registered model, and its transitions. It does no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stemloop_core::Digest;
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::attempt::{AttemptId, RunId, get_first_attempt};
use stemloop_core::lineage::Lineage;
use stemloop_core::registry_target::{Alias, LATEST, RegistryTarget};
use stemloop_core::status::Registration;

use crate::documents::Document;
use crate::error::{ConflictError, Error, InUseError, InvalidConfigError, NotFoundError};

/// A model's versions, aliases and policies, with their whole history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegisteredModel {
    /// The model's name.
    pub name: String,
    /// The versions that have not been deleted, in ascending order.
    pub versions: Vec<ModelVersion>,
    /// The changes to its aliases, oldest first.
    #[serde(rename = "moves")]
    pub alias_changes: Vec<AliasChange>,
    /// The deletions, by version number. These numbers are not reused.
    #[serde(rename = "deleted", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deleted_versions: BTreeMap<u32, AuditInfo>,
    /// The policies that an admin has set, by alias. Any other alias has the default policy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, PolicyEntry>,
}

impl Document for RegisteredModel {
    const FORMAT: &'static str = "stemloop.registry";
}

/// A numbered version of a registered model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelVersion {
    /// Its number, counted from 1.
    pub number: u32,
    /// The model set's path in the store.
    #[serde(rename = "set")]
    pub model_set_path: String,
    /// The model set's digest.
    #[serde(rename = "set_sha256")]
    pub model_set_sha256: Digest,
    /// The run that produced the model set.
    pub run: RunId,
    /// The number of the attempt of `run` whose lineage is this version's.
    #[serde(default = "get_first_attempt")]
    pub attempt: u32,
    /// Who registered it, and when.
    #[serde(rename = "made")]
    pub audit: AuditInfo,
}

impl ModelVersion {
    /// Returns the attempt that produced this version.
    pub fn get_attempt_id(&self) -> AttemptId {
        AttemptId { run_id: self.run.clone(), number: self.attempt }
    }
}

/// A change of the version that an alias points at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AliasChange {
    /// The alias's name, without the model's.
    pub alias: String,
    /// Whether it was a promotion or a rollback.
    pub kind: AliasChangeKind,
    /// The version before the change; `None` for the alias's first promotion.
    #[serde(rename = "from")]
    pub previous_version: Option<u32>,
    /// The version after the change.
    #[serde(rename = "to")]
    pub new_version: u32,
    /// Who changed it, and when.
    #[serde(rename = "made")]
    pub audit: AuditInfo,
}

/// The cause of an [`AliasChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AliasChangeKind {
    /// A run or a user pointed the alias at a version.
    Promotion,
    /// A user undid the latest promotion.
    Rollback,
}

/// An alias's policy, with the author and time of its last change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyEntry {
    /// The policy.
    pub policy: AliasPolicy,
    /// Who set it, and when.
    #[serde(rename = "made")]
    pub audit: AuditInfo,
}

/// The author and time of a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditInfo {
    /// A token's name, or a local user's.
    #[serde(rename = "by")]
    pub author: String,
    /// A Unix timestamp in seconds.
    #[serde(rename = "at")]
    pub timestamp: u64,
}

impl AuditInfo {
    /// Records a change by `author` at the current time.
    pub fn now(author: &str) -> Self {
        Self { author: author.to_owned(), timestamp: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() }
    }
}

/// A request to register a model set, and optionally to point an alias at it.
#[derive(Clone, Debug, PartialEq)]
pub struct Promotion {
    /// The model set's digest.
    pub model_set_sha256: Digest,
    /// The attempt whose lineage a new version takes; `None` for the first that produced the set.
    pub attempt: Option<AttemptId>,
    /// The model, and the alias if any.
    pub target: RegistryTarget,
    /// The version that the alias must still point at: `Some(None)` requires that it has none, and `None` skips the
    /// check.
    pub expected_version: Option<Option<u32>>,
    /// The policy under which a run's gates were evaluated, if it must not have changed since.
    pub expected_policy: Option<AliasPolicy>,
    /// Whether a run requests it, and not a user. A run is subject to the policy's `promoters`, and never undoes a
    /// rollback, which a scheduled resubmission of the same experiment otherwise would.
    pub is_by_run: bool,
    /// Who requests it, and when.
    pub audit: AuditInfo,
}

impl RegisteredModel {
    /// Returns the current version number of each alias.
    pub fn get_aliases(&self) -> BTreeMap<&str, u32> {
        self.alias_changes.iter().map(|change| (change.alias.as_str(), change.new_version)).collect()
    }

    /// Returns the object that `stemloop models --json` and the HTTP API give.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "name": self.name,
            "aliases": self.get_aliases(),
            "versions": self.versions,
            "moves": self.alias_changes,
        })
    }

    /// Finds a version by its number, an alias, or `latest`.
    pub fn find_version(&self, selector: &str) -> Option<&ModelVersion> {
        let number = selector.parse().ok().or_else(|| self.get_aliases().get(selector).copied());
        self.versions.iter().rfind(|version| selector == LATEST || Some(version.number) == number)
    }

    /// Returns the policy of `alias`, which need not have a version yet.
    pub fn get_policy(&self, alias: &str) -> AliasPolicy {
        self.policies.get(alias).map(|entry| entry.policy.clone()).unwrap_or_default()
    }

    /// Returns 0 if no version has ever been registered.
    pub(super) fn get_last_version_number(&self) -> u32 {
        (self.versions.len() + self.deleted_versions.len()) as u32
    }

    pub(super) fn check_alias_case(&self, alias: &Alias) -> Result<(), InvalidConfigError> {
        let aliases = self.get_aliases().into_keys().chain(self.policies.keys().map(String::as_str));
        check_name_case("alias", &alias.name, &aliases.chain([LATEST]).collect::<Vec<_>>())
    }

    /// Fails if the policy of `alias` excludes the runs of `submitter`.
    pub(super) fn check_promoter(&self, alias: &Alias, submitter: &str) -> Result<(), InvalidConfigError> {
        if self.get_policy(&alias.name).admits_submitter(submitter) {
            return Ok(());
        }
        Err(InvalidConfigError::PromoterNotAllowed { submitter: submitter.into(), alias: alias.clone() })
    }

    /// Returns why a run of `submitter` may not point `alias` at version `number`, if it may not.
    fn find_run_violation(&self, alias: &Alias, number: u32, submitter: &str) -> Option<String> {
        let is_rollback_from_version =
            |change: &&AliasChange| change.kind == AliasChangeKind::Rollback && change.previous_version == Some(number);
        match self.iter_alias_changes(&alias.name).rfind(is_rollback_from_version) {
            Some(rollback) => Some(format!(
                "{} rolled {alias} back from it; only `stemloop promote` undoes that",
                rollback.audit.author
            )),
            None => self.check_promoter(alias, submitter).err().map(|error| error.to_string()),
        }
    }

    pub(super) fn promote(&mut self, promotion: &Promotion, lineage: &Lineage) -> Result<Registration, Error> {
        let number = self.register_version(promotion, lineage);
        let registration = Registration { version: format!("{}@{number}", self.name), ..Registration::default() };
        let Some(alias) = promotion.target.get_alias() else { return Ok(registration) };
        self.check_alias_case(alias)?;
        let previous_version = self.get_aliases().get(alias.name.as_str()).copied();
        if previous_version != Some(number) {
            if let Some(expected_version) = promotion.expected_version {
                check_expected_version(alias, previous_version, expected_version)?;
            }
            if promotion.expected_policy.as_ref().is_some_and(|policy| *policy != self.get_policy(&alias.name)) {
                return Err(ConflictError::PolicyChanged(alias.clone()).into());
            }
            if promotion.is_by_run
                && let Some(violation) = self.find_run_violation(alias, number, &promotion.audit.author)
            {
                return Ok(Registration { note: Some(violation), ..registration });
            }
            self.alias_changes.push(AliasChange {
                alias: alias.name.clone(),
                kind: AliasChangeKind::Promotion,
                previous_version,
                new_version: number,
                audit: promotion.audit.clone(),
            });
        }
        Ok(Registration { alias: Some(alias.to_string()), ..registration })
    }

    /// Returns the number of the version that has the promotion's model set, and adds that version if necessary.
    fn register_version(&mut self, promotion: &Promotion, lineage: &Lineage) -> u32 {
        let model_set_sha256 = promotion.model_set_sha256;
        if let Some(version) = self.versions.iter().find(|version| version.model_set_sha256 == model_set_sha256) {
            return version.number;
        }
        let number = self.get_last_version_number() + 1;
        self.versions.push(ModelVersion {
            number,
            model_set_path: lineage.model_set_path.clone(),
            model_set_sha256,
            run: lineage.run_id.clone(),
            attempt: lineage.provenance.attempt,
            audit: promotion.audit.clone(),
        });
        number
    }

    /// Undoes the latest promotion to `alias` that has not been undone.
    pub(super) fn roll_back(
        &mut self,
        alias: &Alias,
        expected_version: u32,
        audit: &AuditInfo,
    ) -> Result<Registration, Error> {
        let mut promoted_versions = self.list_promoted_versions(&alias.name);
        let previous_version = promoted_versions.pop();
        check_expected_version(alias, previous_version, Some(expected_version))?;
        let new_version = promoted_versions.pop().ok_or_else(|| NotFoundError::RollbackTarget(alias.clone()))?;
        if let Some(deletion) = self.deleted_versions.get(&new_version) {
            let deleted_by = deletion.author.clone();
            let error = NotFoundError::DeletedRollbackTarget { alias: alias.clone(), version: new_version, deleted_by };
            return Err(error.into());
        }
        self.alias_changes.push(AliasChange {
            alias: alias.name.clone(),
            kind: AliasChangeKind::Rollback,
            previous_version,
            new_version,
            audit: audit.clone(),
        });
        Ok(Registration {
            version: format!("{}@{new_version}", self.name),
            alias: Some(alias.to_string()),
            ..Registration::default()
        })
    }

    /// Returns the version that `alias` would point at after a rollback, if it can be rolled back.
    pub fn find_rollback_target(&self, alias: &str) -> Option<u32> {
        let version = self.list_promoted_versions(alias).into_iter().nth_back(1);
        version.filter(|number| !self.deleted_versions.contains_key(number))
    }

    /// Lists the versions of the promotions to `alias` that no rollback has undone, oldest first.
    fn list_promoted_versions(&self, alias: &str) -> Vec<u32> {
        let mut versions = Vec::new();
        for change in self.iter_alias_changes(alias) {
            match change.kind {
                AliasChangeKind::Promotion => versions.push(change.new_version),
                AliasChangeKind::Rollback => {
                    versions.pop();
                }
            }
        }
        versions
    }

    fn iter_alias_changes(&self, alias: &str) -> impl DoubleEndedIterator<Item = &AliasChange> {
        self.alias_changes.iter().filter(move |change| change.alias == alias)
    }

    /// Formats version `number` with its aliases, as `rna@3 (production)`.
    pub(crate) fn describe_version(&self, number: u32) -> String {
        let aliases = self.get_aliases().into_iter().filter(|(_, version)| *version == number);
        format!("{}@{number}{}", self.name, aliases.map(|(alias, _)| format!(" ({alias})")).collect::<String>())
    }

    /// Fails if an alias points at `version`, or would after its next rollback.
    pub(crate) fn check_version_unused(&self, version: u32) -> Result<(), InUseError> {
        for alias in self.get_aliases().into_keys() {
            let depth = self.list_promoted_versions(alias).iter().rev().position(|&number| number == version);
            let model = self.name.clone();
            match depth {
                Some(0) => return Err(InUseError::CurrentVersion { model, version, alias: alias.into() }),
                Some(1) => return Err(InUseError::RollbackTarget { model, version, alias: alias.into() }),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Rejects a new `name` that differs only in case from one of `existing_names`.
pub(super) fn check_name_case(
    kind: &'static str,
    name: &str,
    existing_names: &[&str],
) -> Result<(), InvalidConfigError> {
    match existing_names.iter().find(|existing_name| existing_name.eq_ignore_ascii_case(name)) {
        Some(&existing_name) if !existing_names.contains(&name) => {
            Err(InvalidConfigError::NameCaseConflict { kind, name: name.into(), existing_name: existing_name.into() })
        }
        _ => Ok(()),
    }
}

fn check_expected_version(alias: &Alias, actual: Option<u32>, expected: Option<u32>) -> Result<(), ConflictError> {
    if actual == expected {
        Ok(())
    } else {
        Err(ConflictError::AliasChanged { alias: alias.clone(), actual, expected })
    }
}

//! Brings the registration in a completed attempt's status up to date with the registry.

use stemloop_core::registry_target::Alias;
use stemloop_core::status::{Registration, RunStatus};

use super::{AliasChangeKind, ModelRegistry, RegisteredModel};
use crate::error::{Error, ignore_corrupt};

impl ModelRegistry<'_> {
    /// Returns the current registration of `status`, if the alias that it names has since left its version.
    pub async fn find_updated_registration(self, status: &RunStatus) -> Result<Option<Registration>, Error> {
        let Some(Registration { version, alias: Some(alias), .. }) = &status.registration else { return Ok(None) };
        let Ok(alias) = alias.parse::<Alias>() else { return Ok(None) };
        let model = ignore_corrupt(self.get_model_or_empty(&alias.model).await.map(Some))?;
        Ok(model.and_then(|model| describe_alias_loss(&model, &alias, version)).map(|note| Registration {
            version: version.clone(),
            alias: Some(alias.to_string()),
            note: Some(note),
            former_alias: Some(alias.to_string()),
        }))
    }
}

/// Describes the change that took `alias` from `version`, as in `rna@3`; `None` if the alias points at it.
fn describe_alias_loss(model: &RegisteredModel, alias: &Alias, version: &str) -> Option<String> {
    let number: u32 = version.rsplit_once('@')?.1.parse().ok()?;
    let mut changes = model.alias_changes.iter().filter(|change| change.alias == alias.name);
    let change = changes.rfind(|change| change.new_version == number || change.previous_version == Some(number))?;
    let (author, successor) = (&change.audit.author, format!("{}@{}", model.name, change.new_version));
    (change.new_version != number).then(|| match change.kind {
        AliasChangeKind::Rollback => format!("{author} rolled {alias} back to {successor}"),
        AliasChangeKind::Promotion => format!("{author} replaced it in {alias} with {successor}"),
    })
}

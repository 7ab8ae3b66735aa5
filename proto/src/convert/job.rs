//! Converts jobs, their pipelines, and the provenance and lineage of model sets.

use stemloop_core::attempt::RunId;
use stemloop_core::dataset::DatasetRef;
use stemloop_core::job::Job;
use stemloop_core::lineage::Lineage;
use stemloop_core::pipeline::{Bucket, Initialization, Pipeline};
use stemloop_core::provenance::{Provenance, SourceDigest};

use super::error::ConversionError;
use super::field::{
    Result, build_list, convert_field, convert_list, convert_optional, convert_required, parse_field, require_field,
};
use crate::generated as proto;
use crate::generated::initialization::{self, Source};

impl From<&Job> for proto::Job {
    fn from(value: &Job) -> Self {
        let Job { ref name, ref options, ref pipelines, ref sweep, ref rerun, ref provenance, ref prediction } = *value;
        Self {
            name: name.clone(),
            options: Some(options.into()),
            pipelines: build_list(pipelines),
            sweep: sweep.as_ref().map(Into::into),
            rerun: rerun.clone(),
            provenance: Some(provenance.into()),
            prediction: prediction.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<proto::Job> for Job {
    type Error = ConversionError;

    fn try_from(message: proto::Job) -> Result<Self> {
        Ok(Self {
            name: message.name,
            options: convert_required("options", message.options)?,
            pipelines: convert_list("pipelines", message.pipelines)?,
            sweep: convert_optional("sweep", message.sweep)?,
            rerun: message.rerun,
            provenance: convert_required("provenance", message.provenance)?,
            prediction: convert_optional("prediction", message.prediction)?,
        })
    }
}

impl From<&Pipeline> for proto::Pipeline {
    fn from(value: &Pipeline) -> Self {
        let Pipeline { ref experiment, ref buckets, ref pretrain_families } = *value;
        Self {
            experiment: Some(experiment.into()),
            buckets: build_list(buckets),
            pretrain_families: Some(pretrain_families.into()),
        }
    }
}

impl TryFrom<proto::Pipeline> for Pipeline {
    type Error = ConversionError;

    fn try_from(message: proto::Pipeline) -> Result<Self> {
        Ok(Self {
            experiment: convert_required("experiment", message.experiment)?,
            buckets: convert_list("buckets", message.buckets)?,
            pretrain_families: convert_required("pretrain_families", message.pretrain_families)?,
        })
    }
}

impl From<&Bucket> for proto::Bucket {
    fn from(value: &Bucket) -> Self {
        let Bucket { max_length, ref initialization, ref families } = *value;
        Self {
            max_length: max_length as u64,
            initialization: Some(initialization.into()),
            families: build_list(families),
        }
    }
}

impl TryFrom<proto::Bucket> for Bucket {
    type Error = ConversionError;

    fn try_from(message: proto::Bucket) -> Result<Self> {
        Ok(Self {
            max_length: convert_field("max_length", message.max_length)?,
            initialization: convert_required("initialization", message.initialization)?,
            families: convert_list("families", message.families)?,
        })
    }
}

impl From<&(String, DatasetRef)> for proto::bucket::Family {
    fn from((name, dataset): &(String, DatasetRef)) -> Self {
        Self { name: name.clone(), dataset: Some(dataset.into()) }
    }
}

impl TryFrom<proto::bucket::Family> for (String, DatasetRef) {
    type Error = ConversionError;

    fn try_from(message: proto::bucket::Family) -> Result<Self> {
        Ok((message.name, convert_required("dataset", message.dataset)?))
    }
}

impl From<&Initialization> for proto::Initialization {
    fn from(value: &Initialization) -> Self {
        let source = match value {
            Initialization::Scratch => Source::Scratch(initialization::Scratch {}),
            Initialization::Pretrain(dataset) => Source::Pretrain(dataset.into()),
            Initialization::Pretrained(model) => Source::Pretrained(model.as_ref().into()),
            Initialization::ContinuedPretraining(model, dataset) => {
                Source::ContinuedPretraining(initialization::ContinuedPretraining {
                    base_model: Some(model.as_ref().into()),
                    dataset: Some(dataset.into()),
                })
            }
        };
        Self { source: Some(source) }
    }
}

impl TryFrom<proto::Initialization> for Initialization {
    type Error = ConversionError;

    fn try_from(message: proto::Initialization) -> Result<Self> {
        Ok(match require_field("source", message.source)? {
            Source::Scratch(_) => Self::Scratch,
            Source::Pretrain(dataset) => Self::Pretrain(convert_field("pretrain", dataset)?),
            Source::Pretrained(model) => Self::Pretrained(Box::new(convert_field("pretrained", model)?)),
            Source::ContinuedPretraining(continued) => Self::ContinuedPretraining(
                Box::new(convert_required("continued_pretraining.base_model", continued.base_model)?),
                convert_required("continued_pretraining.dataset", continued.dataset)?,
            ),
        })
    }
}

impl From<&Provenance> for proto::Provenance {
    fn from(value: &Provenance) -> Self {
        let Provenance {
            attempt,
            ref submitter,
            submitted_at,
            ref git_commit,
            ref sources,
            ref data_notes,
            ref tags,
            ref team,
        } = *value;
        Self {
            attempt,
            submitter: submitter.clone(),
            submitted_at,
            git_commit: git_commit.clone(),
            sources: build_list(sources),
            data_notes: data_notes.clone(),
            tags: tags.clone(),
            team: team.clone(),
        }
    }
}

impl TryFrom<proto::Provenance> for Provenance {
    type Error = ConversionError;

    fn try_from(message: proto::Provenance) -> Result<Self> {
        Ok(Self {
            attempt: message.attempt,
            submitter: message.submitter,
            submitted_at: message.submitted_at,
            git_commit: message.git_commit,
            sources: convert_list("sources", message.sources)?,
            data_notes: message.data_notes,
            tags: message.tags,
            team: message.team,
        })
    }
}

impl From<&SourceDigest> for proto::SourceDigest {
    fn from(value: &SourceDigest) -> Self {
        let SourceDigest { ref name, record_count, ref sha256 } = *value;
        Self { name: name.clone(), record_count: record_count as u64, sha256: sha256.to_string() }
    }
}

impl TryFrom<proto::SourceDigest> for SourceDigest {
    type Error = ConversionError;

    fn try_from(message: proto::SourceDigest) -> Result<Self> {
        Ok(Self {
            name: message.name,
            record_count: convert_field("record_count", message.record_count)?,
            sha256: parse_field("sha256", &message.sha256)?,
        })
    }
}

impl From<&Lineage> for proto::Lineage {
    fn from(value: &Lineage) -> Self {
        let Lineage {
            ref model_set_path,
            ref run_id,
            ref trial,
            ref code_version,
            numerics,
            ref device_class,
            ref provenance,
            ref pipeline,
            ref stages,
        } = *value;
        Self {
            model_set_path: model_set_path.clone(),
            run: run_id.to_string(),
            trial: trial.clone(),
            code_version: code_version.clone(),
            numerics,
            device_class: device_class.clone(),
            provenance: Some(provenance.into()),
            pipeline: Some(pipeline.into()),
            stages: build_list(stages),
        }
    }
}

impl TryFrom<proto::Lineage> for Lineage {
    type Error = ConversionError;

    fn try_from(message: proto::Lineage) -> Result<Self> {
        Ok(Self {
            model_set_path: message.model_set_path,
            run_id: RunId(message.run),
            trial: message.trial,
            code_version: message.code_version,
            numerics: message.numerics,
            device_class: message.device_class,
            provenance: convert_required("provenance", message.provenance)?,
            pipeline: convert_required("pipeline", message.pipeline)?,
            stages: convert_list("stages", message.stages)?,
        })
    }
}

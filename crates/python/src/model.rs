//! A loaded model set, which predicts in this process or, if it requires libtorch, in a child process.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use stemloop_core::model_set::ModelSet;
use stemloop_inference::{Engine, FamilyRouting, ModelData, Prediction, Predictor, take_batch};
use stemloop_operations::ErrorKind;
use stemloop_operations::prediction_stream::Request;
use stemloop_rna::{Pair, Record, dot_bracket};

use crate::error::{Error, Result};
use crate::executor::run_operation;
use crate::predictor_process::{PredictorProcess, ProcessConfig};
use crate::process_local::ProcessLocal;
use crate::records::{InputFields, copy_input, normalize_inputs};
use crate::source::Source;

/// The ID, sequence, structure, pairs and model's family, and each score as `i: u32`, `j: u32` and `score: f32`.
type PredictionFields = (String, String, String, Vec<Pair>, Option<String>, Vec<u8>);

#[pyclass(frozen, module = "stemloop._native")]
pub struct Model {
    model_set: ModelSet,
    config: Arc<BackendConfig>,
    backend: ProcessLocal<Backend>,
}

#[pymethods]
impl Model {
    /// `find_binary` returns the path of `stemloop`, and is called only if the model requires libtorch.
    #[new]
    fn new(
        py: Python,
        reference: String,
        source: &Source,
        pretrained: bool,
        device: &str,
        threads: Option<NonZeroUsize>,
        find_binary: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let mut flags = vec![format!("--model={reference}"), format!("--device={device}")];
        flags.extend(pretrained.then(|| "--pretrained".into()));
        let thread_count = threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        flags.push(format!("--threads={thread_count}"));

        let options = source.options.clone();
        let is_cpu = device == "cpu";
        let local_data = run_operation(py, async move |_| {
            let loaded = options.load_model(&reference).await?;
            let is_exported =
                loaded.set.entries.iter().any(|entry| entry.model.architecture.network.as_exported().is_some());
            if is_exported || !is_cpu {
                return Ok(None);
            }
            let routing = if pretrained { FamilyRouting::Pretrained } else { FamilyRouting::Auto };
            Ok(Some(ModelData::fetch(&loaded, routing).await?))
        })?;
        let config = Arc::new(match local_data {
            Some(data) => BackendConfig::Local { data, thread_count },
            None => {
                let binary: PathBuf = find_binary.call0()?.extract()?;
                BackendConfig::Process(ProcessConfig::new(binary, flags, source)?)
            }
        });
        let (first_backend, model_set) = start_backend(py, &config)?;
        let backend = ProcessLocal::new();
        backend.get_or_create(py, |_| true, || Ok(first_backend))?;
        Ok(Self { model_set, config, backend })
    }

    fn list_families(&self) -> Vec<&str> {
        let families: BTreeSet<_> = self.model_set.entries.iter().filter_map(|entry| entry.family.as_deref()).collect();
        families.into_iter().collect()
    }

    fn list_features(&self) -> Vec<String> {
        self.model_set.list_features()
    }

    /// `family` replaces that of each input, and must have a model.
    fn predict(
        &self,
        py: Python,
        inputs: Vec<InputFields>,
        constraints: Vec<Option<String>>,
        family: Option<String>,
        threshold: Option<f32>,
    ) -> PyResult<Vec<PredictionFields>> {
        let mut records: Vec<Record> = inputs.into_iter().map(copy_input).collect();
        if let Some(family) = family {
            self.model_set.select_models(Some(&family)).map_err(Error::from)?;
            records.iter_mut().for_each(|record| record.family = Some(family.clone()));
        }
        // JSON, which carries it to a predictor process, would turn it into `None`.
        if let Some(threshold) = threshold.filter(|threshold| !threshold.is_finite()) {
            return Err(Error::from(stemloop_inference::Error::InvalidThreshold(threshold)).into());
        }
        let backend = self.backend.get_or_create(py, Backend::is_usable, || self.restart_backend(py))?;
        run_operation(py, async move |token| {
            normalize_inputs(&mut records, &constraints)?;
            let mut predictions = Vec::with_capacity(records.len());
            let mut records = records.into_iter().peekable();
            while records.peek().is_some() && !token.is_cancelled() {
                let request = Request { records: take_batch(&mut records), threshold };
                for (prediction, record) in backend.predict(&request)?.into_iter().zip(request.records) {
                    predictions.push(convert_prediction(record, prediction)?);
                }
            }
            Ok(predictions)
        })
    }
}

impl Model {
    /// A new predictor process resolves the reference again, and must find the same models.
    fn restart_backend(&self, py: Python) -> PyResult<Backend> {
        let (backend, model_set) = start_backend(py, &self.config)?;
        if model_set != self.model_set {
            let message = "the reference now names another model set; call `load_model` again";
            return Err(Error::new(ErrorKind::Conflict, message).into());
        }
        Ok(backend)
    }
}

/// Everything that is needed to start a [`Backend`], which happens again after a fork or a crash of the child.
enum BackendConfig {
    Local { data: ModelData, thread_count: usize },
    Process(ProcessConfig),
}

enum Backend {
    Local(Predictor),
    Process(PredictorProcess),
}

impl Backend {
    fn is_usable(&self) -> bool {
        !matches!(self, Self::Process(process) if process.has_exited())
    }

    fn predict(&self, request: &Request) -> Result<Vec<Prediction>> {
        match self {
            Self::Local(predictor) => request.execute(predictor).map_err(Error),
            Self::Process(process) => process.predict(request),
        }
    }
}

fn start_backend(py: Python, config: &Arc<BackendConfig>) -> PyResult<(Backend, ModelSet)> {
    let config = config.clone();
    run_operation(py, async move |_| match &*config {
        BackendConfig::Local { data, thread_count } => {
            let predictor = Predictor::new(&Engine::open_cpu(*thread_count)?, data)?;
            let model_set = predictor.get_model_set().clone();
            Ok((Backend::Local(predictor), model_set))
        }
        BackendConfig::Process(config) => {
            PredictorProcess::start(config).map(|(process, model_set)| (Backend::Process(process), model_set))
        }
    })
}

fn convert_prediction(record: Record, prediction: Prediction) -> Result<PredictionFields> {
    let structure = dot_bracket::format(record.sequence.len(), &prediction.pairs)?;
    let scores: Vec<[u32; 3]> = prediction.scores.iter().map(|&(i, j, score)| [i, j, score.to_bits()]).collect();
    let score_bytes = bytemuck::cast_slice(&scores).to_vec();
    Ok((record.id, record.sequence, structure, prediction.pairs, prediction.model.family, score_bytes))
}

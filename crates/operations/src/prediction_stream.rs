//! The protocol of the hidden command `predict-stream`, through which a process without libtorch predicts with an
//! exported network or on a GPU. Each message is one line of JSON, and both ends must be of the same release.
//!
//! The command first writes a [`Response`] with the model set that it has loaded, and then one with the predictions for
//! each [`Request`].

use std::io::{self, BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stemloop_inference::{Input, Prediction, Predictor};
use stemloop_rna::Record;

use crate::error::ErrorReport;

/// A batch to predict.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The inputs, whose sequences are normalized.
    pub records: Vec<Record>,
    /// See [`Predictor::predict`].
    pub threshold: Option<f32>,
}

impl Request {
    /// Returns a prediction for each record, in order.
    pub fn execute(&self, predictor: &Predictor) -> Response<Vec<Prediction>> {
        let inputs: Vec<Input> = self.records.iter().map(Input::from).collect();
        predictor.predict(&inputs, self.threshold).map_err(|error| ErrorReport::from_error(&error))
    }
}

/// A message of the command.
pub type Response<T> = Result<T, ErrorReport>;

/// Announces the model set of `predictor`, and answers requests until `input` ends.
pub fn serve_requests(predictor: &Predictor, input: &mut impl BufRead, output: &mut impl Write) -> io::Result<()> {
    write_message(output, &Response::Ok(predictor.get_model_set()))?;
    while let Some(request) = read_message::<Request>(input)? {
        write_message(output, &request.execute(predictor))?;
    }
    Ok(())
}

/// Writes and flushes one message.
pub fn write_message(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    output.write_all(&line)?;
    output.flush()
}

/// Reads one message. Returns `None` at the end of `input`.
pub fn read_message<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = String::new();
    if input.read_line(&mut line)? == 0 {
        return Ok(None);
    }
    Ok(Some(serde_json::from_str(&line)?))
}

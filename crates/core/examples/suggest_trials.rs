//! Gives `benches/search.py` the TPE of `sweep.search`.
//!
//! Each line of standard input is the JSON array `[search, points, scores]`, and the reply is the next batch.

use std::error::Error;

use stemloop_core::search::{Point, Search};

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let (search, points, scores): (Search, Vec<Point>, Vec<Option<f64>>) = serde_json::from_str(&line?)?;
        println!("{}", serde_json::to_string(&search.suggest_batch(&points, &scores))?);
    }
    Ok(())
}

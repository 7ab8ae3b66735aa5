//! A feature's values as text, in the forms in which Python, NumPy, R, SQL and spreadsheets write a list.

/// RNAstructure reads every value below this as missing, and writes -999.
const MISSING_VALUE_THRESHOLD: f32 = -500.0;
/// Compared without regard to case. `--` is a masked element of NumPy.
const MISSING_VALUE_NAMES: [&str; 10] = ["", "nan", "-nan", "na", "n/a", "<na>", "#n/a", "null", "none", "--"];
/// The functions whose call a list or a value is printed as.
const CONSTRUCTORS: [&str; 7] = ["array", "tensor", "c", "np.array", "np.float16", "np.float32", "np.float64"];
const MAX_EXCERPT_CHARS: usize = 40;

/// The reason that a text is not a feature's value, or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseValueError {
    /// The start of a text that is neither a finite `f32` nor a missing value.
    #[error("{0:?} is not a finite number; write a missing value as NaN, null or -999")]
    NotANumber(String),
    /// The list has an ellipsis.
    #[error("the list is abbreviated with \"...\", as NumPy prints a long array; save it with `tolist()`")]
    Abbreviated,
}

/// Parses one value. A missing value is NaN.
pub fn parse_value(text: &str) -> Result<f32, ParseValueError> {
    let text = strip_constructor(text.trim().trim_matches(['"', '\'']));
    match text.parse::<f32>() {
        Ok(value) if value.is_finite() => Ok(if value < MISSING_VALUE_THRESHOLD { f32::NAN } else { value }),
        _ if MISSING_VALUE_NAMES.iter().any(|name| name.eq_ignore_ascii_case(text)) => Ok(f32::NAN),
        _ if text.starts_with("...") => Err(ParseValueError::Abbreviated),
        _ => Err(ParseValueError::NotANumber(text.chars().take(MAX_EXCERPT_CHARS).collect())),
    }
}

/// Parses a list, with or without brackets. Its separator is the first of `;`, `|` and `,` that occurs in it, or else
/// whitespace. Between two such separators, an empty text is a missing value.
pub fn parse_values(text: &str) -> Result<Vec<f32>, ParseValueError> {
    let text = strip_brackets(text.trim());
    match [';', '|', ','].into_iter().find(|&separator| text.contains(separator)) {
        Some(separator) => text.split(separator).map(parse_value).collect(),
        None => text.split_whitespace().map(parse_value).collect(),
    }
}

/// Formats `values` as a JSON list, which [`parse_values`] reads without loss.
pub fn format_values(values: &[f32]) -> String {
    serde_json::to_string(values).expect("numbers serialize to JSON")
}

/// Returns the arguments if `text` is a call of one of [`CONSTRUCTORS`], and otherwise `text`.
fn strip_constructor(text: &str) -> &str {
    let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
    call.filter(|(name, _)| CONSTRUCTORS.contains(name)).map_or(text, |(_, arguments)| arguments)
}

/// Returns the items of a list.
fn strip_brackets(text: &str) -> &str {
    let arguments = strip_constructor(text);
    // A constructor may have further arguments, as in `array([0.5], dtype=float32)`.
    let list = match arguments.rfind(']') {
        Some(index) if arguments.len() < text.len() => &arguments[..=index],
        _ => arguments,
    };
    let strip_pair = |(opening, closing)| list.strip_prefix(opening)?.strip_suffix(closing);
    [('[', ']'), ('(', ')'), ('{', '}')].into_iter().find_map(strip_pair).unwrap_or(list)
}

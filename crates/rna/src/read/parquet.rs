//! Parquet. Only the known columns and possible features are decoded. The line in an error is the 1-based row number.

use std::collections::HashSet;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::basic::{Compression, ConvertedType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value;

use super::collector::Collector;
use super::columns::Header;
use super::error::{Error, ParseResult};
use super::feature_columns::find_feature_columns;
use super::options::Format;
use super::origin::FileOrigin;
use super::record_sink::RecordSink;
use super::rows::RowConverter;

pub fn read_file(file: File, origin: &FileOrigin, collector: &mut Collector) -> ParseResult {
    let name = &origin.name;
    let reader = catch_decode_error(name, || SerializedFileReader::new(file))?;
    let schema = reader.metadata().file_metadata().schema();
    let header = Header::new(schema.get_fields().iter().map(|field| field.name().to_owned()).collect());
    if !header.has_sequence() {
        return collector.reject_file(origin, Error::in_file(name, header.make_missing_column_error("sequence")));
    }
    let columns = header.find_columns().map_err(|cause| Error::in_file(name, cause))?;
    let mut feature_columns =
        find_feature_columns(&header, collector.options).map_err(|cause| Error::in_file(name, cause))?;
    let list_columns = find_list_columns(reader.metadata());
    feature_columns.retain(|column| column.is_requested || list_columns.contains(&column.index));
    let feature_indices = feature_columns.iter().map(|column| column.index);
    let projected_indices: Vec<usize> = columns.into_iter().flatten().chain(feature_indices).collect();

    let is_projected = |column: &String| projected_indices.iter().any(|&index| header.names()[index] == *column);
    let chunks = reader.metadata().row_groups().iter().flat_map(|row_group| row_group.columns());
    let chunks = chunks.filter(|chunk| chunk.column_path().parts().first().is_some_and(is_projected));
    let budget = collector.size_budget.clone();
    let declared_bytes =
        chunks.clone().map(|chunk| chunk.uncompressed_size().unsigned_abs()).fold(0, u64::saturating_add);
    budget.check_size(declared_bytes).map_err(|cause| Error::in_file(name, cause))?;
    if !chunks.map(|chunk| chunk.compression()).all(is_supported_codec) {
        let message = "the Parquet file's compression is not supported; write it with Snappy, Zstandard or gzip";
        return Err(Error::in_file(name, message).into());
    }

    let projection = projected_indices.iter().map(|&index| schema.get_fields()[index].clone()).collect();
    let mut rows = catch_decode_error(name, || {
        reader.get_row_iter(Some(Type::group_type_builder(schema.name()).with_fields(projection).build()?))
    })?;
    let mut sink = RecordSink::new(origin, Format::Table, collector);
    let mut converter = RowConverter::default();
    for row_number in 1.. {
        let Some(row) = catch_decode_error(name, || rows.next().transpose())? else { break };
        // Dictionary encoding repeats a value at no cost, so the decoded size is counted too.
        let mut byte_count = 0;
        let mut values = row.get_column_iter().map(|(_, field)| convert_field(field, &mut byte_count));
        let fields = columns.map(|index| index.and_then(|_| values.next()).unwrap_or_default());
        let features =
            feature_columns.iter().zip(values).filter_map(|(column, cell)| column.parse_cell(&cell)).collect();
        budget.consume_bytes(byte_count).map_err(|cause| Error::in_file(name, cause))?;
        converter.push_row(row_number, fields, features, &header, &mut sink)?;
    }
    converter.flush(&mut sink)?;
    sink.finish()
}

/// Returns the indices of the columns that can be decoded and may hold a list of numbers, natively or as text.
fn find_list_columns(metadata: &ParquetMetaData) -> HashSet<usize> {
    let schema = metadata.file_metadata().schema_descr();
    let may_hold_list = |&leaf_index: &usize| {
        let leaf = schema.column(leaf_index);
        let root_type = schema.get_column_root(leaf_index).get_basic_info().converted_type();
        let has_supported_type = match leaf.physical_type() {
            PhysicalType::BYTE_ARRAY => root_type == ConvertedType::UTF8,
            PhysicalType::INT96 | PhysicalType::FIXED_LEN_BYTE_ARRAY => false,
            // The path of a plain list's element has the names of the column, the repeated group and the element.
            _ => root_type == ConvertedType::LIST && leaf.path().parts().len() <= 3,
        };
        let mut chunks = metadata.row_groups().iter().filter_map(|row_group| row_group.columns().get(leaf_index));
        has_supported_type && chunks.all(|chunk| is_supported_codec(chunk.compression()))
    };
    (0..schema.num_columns()).filter(may_hold_list).map(|leaf_index| schema.get_column_root_idx(leaf_index)).collect()
}

/// Must match the features of the `parquet` dependency in `Cargo.toml`.
fn is_supported_codec(codec: Compression) -> bool {
    matches!(codec, Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::GZIP(_) | Compression::ZSTD(_))
}

/// The record reader of `parquet` panics on some corrupt pages and unsupported types.
fn catch_decode_error<T>(file: &str, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Error> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(cause)) => Err(Error::in_file(file, format!("the Parquet file is corrupt or truncated ({cause})"))),
        Err(_) => Err(Error::in_file(file, "the Parquet file is corrupt, or a column has an unsupported type")),
    }
}

/// Converts `field`, and adds its decoded size to `byte_count`.
fn convert_field(field: &Field, byte_count: &mut u64) -> Value {
    let value = match field {
        Field::Null => Value::Null,
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) => String::from_utf8_lossy(bytes.data()).into(),
        Field::Int(number) => (*number).into(),
        Field::Long(number) => (*number).into(),
        // NaN, which pandas writes for a missing value, becomes null.
        Field::Float(number) => (*number).into(),
        Field::Double(number) => (*number).into(),
        Field::ListInternal(list) => list.elements().iter().map(|item| convert_field(item, byte_count)).collect(),
        Field::Group(group) => group.get_column_iter().map(|(_, item)| convert_field(item, byte_count)).collect(),
        other => other.to_string().into(),
    };
    *byte_count += value.as_str().map_or(size_of::<u32>(), str::len).max(1) as u64;
    value
}

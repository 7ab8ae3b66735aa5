//! Writing records and reading them back.

use proptest::prelude::*;
use stemloop_rna::write::{CsvColumns, Format};
use stemloop_rna::{Record, Split};

use crate::support::{any_pairs, make_record, make_seeded_config, read_bytes};

fn any_records(id_pattern: &'static str) -> impl Strategy<Value = Vec<Record>> {
    let molecule = "[GC]([ACGUN]{3}[ACGURYX._~]){0,12}".prop_flat_map(|bases| (any_pairs(bases.len()), Just(bases)));
    let split = prop::option::of(prop::sample::select(Split::ALL.to_vec()));
    let record = (id_pattern, prop::option::of(id_pattern), split, molecule).prop_map(
        |(id, family, split, (pairs, sequence))| Record {
            id,
            family,
            split,
            sequence,
            pairs: Some(pairs),
            ..Record::default()
        },
    );
    prop::collection::vec(record, 1..4)
}

fn write_and_read(records: &[Record], format: Format) -> Vec<Record> {
    let mut text = Vec::new();
    format.write_header(&mut text).unwrap();
    records.iter().for_each(|record| format.write_record(&mut text, record).unwrap());
    read_bytes(text).records
}

fn clear_metadata(records: Vec<Record>) -> Vec<Record> {
    records.into_iter().map(|record| Record { family: None, split: None, ..record }).collect()
}

proptest! {
    #![proptest_config(make_seeded_config(300))]

    #[test]
    fn csv_and_jsonl_preserve_all_fields(records in any_records("[!-~]([ -~\n\té茬]{0,8}[!-~])?"), is_unlabelled: bool) {
        let mut records = records;
        records[0].pairs.take_if(|_| is_unlabelled);
        for format in [Format::Csv(CsvColumns::All), Format::Jsonl] {
            prop_assert_eq!(&write_and_read(&records, format), &records);
        }
    }

    #[test]
    fn structure_formats_preserve_id_sequence_and_pairs(
        records in any_records("[!-~]([ -~é]{0,8}[!-~])?").prop_map(clear_metadata)
    ) {
        for format in [Format::DotBracket, Format::Ct, Format::Bpseq, Format::Csv(CsvColumns::Prediction)] {
            prop_assert_eq!(&write_and_read(&records, format), &records);
        }
    }

    #[test]
    fn fasta_preserves_id_and_sequence(records in any_records("[!-~é]{1,10}").prop_map(clear_metadata)) {
        // Rows of equal length are an alignment, in which these symbols are gaps.
        let is_alignment =
            records.len() > 1 && records.iter().all(|record| record.sequence.len() == records[0].sequence.len());
        prop_assume!(!is_alignment || !records.iter().any(|record| record.sequence.contains(['.', '_', '~'])));
        let unlabelled: Vec<_> = records.iter().cloned().map(|record| Record { pairs: None, ..record }).collect();
        prop_assert_eq!(write_and_read(&records, Format::Fasta), unlabelled);
    }
}

#[test]
fn ids_that_resemble_syntax_are_preserved() {
    let records = ["```", "#x", "'=1", "sequence"].map(|id| make_record(id, "GAAAC", "(...)"));
    for format in [Format::DotBracket, Format::Ct, Format::Bpseq, Format::Csv(CsvColumns::All), Format::Jsonl] {
        assert_eq!(write_and_read(&records, format), records);
    }
}

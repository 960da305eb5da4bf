//! Parquet files, as the text tables that the other readers take. Row 1 is line 2, under the columns' names.

use super::entry::Entry;
use crate::base::Result;
#[cfg(feature = "parquet")]
use parquet::{basic::LogicalType, record::Field};

const MAGIC: &[u8] = b"PAR1";

/// The entry itself, unless it is Parquet.
pub fn as_text(entry: Entry) -> Result<Entry> {
    // An edge list may start with a gene of that name, but no text goes on with Thrift's first byte.
    if entry.head(5)?.strip_prefix(MAGIC).is_some_and(|next| matches!(next, [0x15])) {
        convert(&entry)
    } else {
        Ok(entry)
    }
}

#[cfg(not(feature = "parquet"))]
fn convert(entry: &Entry) -> Result<Entry> {
    Err(entry.error("it is a Parquet file, which this build cannot read").help("build with `--features parquet`"))
}

#[cfg(feature = "parquet")]
fn convert(entry: &Entry) -> Result<Entry> {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use std::panic::{AssertUnwindSafe, catch_unwind};

    let file = entry.seekable()?;
    let write = |out: &mut dyn std::io::Write| -> std::io::Result<()> {
        let reader = SerializedFileReader::new(file)?;
        let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
        let columns = reader.metadata().file_metadata().schema().get_fields();
        writer.write_record(columns.iter().map(|column| column.name()))?;
        for row in reader.get_row_iter(None)? {
            writer.write_record(row?.get_column_iter().zip(columns).map(|((_, field), column)| {
                match (field, column.get_basic_info().logical_type_ref()) {
                    // The crate gives nanoseconds, which pandas writes, as plain numbers.
                    (Field::Long(time), Some(LogicalType::Timestamp(_))) => {
                        cell(&Field::TimestampMicros(time.div_euclid(1000)))
                    }
                    _ => cell(field),
                }
            }))?;
        }
        writer.flush()
    };
    // The crate panics at some damage, and at types that it cannot convert.
    let text = entry.rewritten(|out| {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| write(out))).unwrap_or(Err(std::io::Error::other("its reader failed")));
        outcome.map_err(|cause| std::io::Error::new(std::io::ErrorKind::InvalidData, cause))
    })?;
    let options = entry.options().clone().header(true).vertex_header(true).separator(',').vertex_separator(',');
    Ok(text.with_options(options.decimal_point(true).encoding("utf-8")))
}

#[cfg(feature = "parquet")]
fn cell(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => text.clone(),
        Field::Bytes(bytes) => bytes.data().escape_ascii().to_string(),
        Field::Float(number) => number.to_string(),
        Field::Double(number) => number.to_string(),
        Field::ListInternal(list) => format!("[{}]", Vec::from_iter(list.elements().iter().map(cell)).join(";")),
        other => other.to_string(),
    }
}

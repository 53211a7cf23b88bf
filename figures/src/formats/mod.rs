//! The reports in which benchmarks give their figures.

mod google;
mod nvbench;
#[cfg(test)]
mod tests;

use std::io::Read;

use encoding_rs_io::DecodeReaderBytes;
use kernelyard_matrix::{Bench, FigurePattern, Format, Measurement};

use crate::{
    numbers::Notation,
    sheet::Sheet,
    units::{Normal, normalise},
};

pub const MAX_REPORT_BYTES: u64 = 128 << 20;

/// All of a file that has at most `limit` bytes, in UTF-8 or as its byte order mark says.
pub fn text(file: impl Read, limit: u64) -> Result<String, String> {
    let (mut file, mut bytes) = (file.take(limit + 1), Vec::new());
    DecodeReaderBytes::new(&mut file).read_to_end(&mut bytes).map_err(|it| it.to_string())?;
    if file.limit() == 0 {
        return Err(format!("it is over {} MiB", limit >> 20));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {} is not UTF-8", valid.split(|&byte| byte == b'\n').count())
    })
}

/// For a file that nobody has described.
pub fn guess_format(text: &str) -> Format {
    match text.trim_start().starts_with('{') {
        true if text.contains("\"states\"") => Format::Nvbench,
        true => Format::GoogleBenchmark,
        false => Format::Csv,
    }
}

/// The figures of one process. Several of one name are samples of it.
pub fn read(text: &str, format: Format, bench: &Bench) -> Result<Vec<Measurement>, String> {
    let spelt = match (format, &bench.pattern) {
        (Format::Nvbench, _) => nvbench::read(text)?,
        (Format::GoogleBenchmark, _) => google::read(text)?,
        (Format::Csv, _) => table(text)?,
        (Format::Regex, Some(pattern)) => matches(text, pattern)?,
        (Format::Regex, None) => return Err("there is no pattern to read it by".to_owned()),
        (Format::Junit, _) => return Err("JUnit has no figures".to_owned()),
    };
    let normal = |it: Measurement| {
        let unit = bench.unit.as_ref().filter(|_| it.unit.is_empty()).unwrap_or(&it.unit);
        let Normal { value, unit, better } = normalise(it.value, unit);
        if !value.is_finite() {
            return Err(format!("`{}` is too large a number", it.name));
        }
        Ok(Measurement { value, unit, better: it.better.or(better).or(bench.better), ..it })
    };
    spelt.into_iter().map(normal).collect()
}

fn figure(name: &str, value: f64, unit: &str) -> Measurement {
    Measurement { name: name.to_owned(), value, unit: unit.to_owned(), ..Measurement::default() }
}

fn table(text: &str) -> Result<Vec<Measurement>, String> {
    const COLUMNS: [&str; 4] = ["name", "value", "unit", "better"];
    let sheet = Sheet::with_header(text, COLUMNS)?;
    let sheet = sheet.unwrap_or_else(|| Sheet::without_header(text, COLUMNS));
    let notation = sheet.notation();
    let figures = sheet.rows().map(|row| {
        let row = row?;
        let [name, value, unit, better] = row.fields();
        if name.is_empty() {
            return Err(row.blame("it has no name"));
        }
        let value = notation.read(value).map_err(|why| row.blame(why))?;
        let direction = (!better.is_empty()).then(|| better.to_lowercase().parse()).transpose();
        let better = direction.map_err(|_| {
            row.blame(format!(
                "`{better}` stands after the unit, where only `lower` or `higher` can; put quotes around a field that holds a comma"
            ))
        })?;
        Ok(Measurement { better, ..figure(name, value, unit) })
    });
    figures.collect()
}

fn matches(text: &str, pattern: &FigurePattern) -> Result<Vec<Measurement>, String> {
    // The pattern may have taken in the end of a sentence.
    fn number(value: Option<&str>) -> &str {
        value.unwrap_or_default().trim_end_matches(['.', ','])
    }
    let mut notation = Notation::new('.');
    pattern.find(text).for_each(|([_, value, _], _)| notation.see(number(value)));
    let figures = pattern.find(text).map(|([name, value, unit], start)| {
        let line = || text[..start].matches('\n').count() + 1;
        let value =
            notation.read(number(value)).map_err(|why| format!("line {}: {why}", line()))?;
        let name = name.filter(|name| !name.is_empty()).unwrap_or("value");
        Ok(figure(name, value, unit.unwrap_or_default()))
    });
    figures.collect()
}

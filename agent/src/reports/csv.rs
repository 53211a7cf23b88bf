//! A benchmark's figures as `name,value,unit`, with or without that header.

use std::io::Read;

use itertools::Itertools;
use kernelyard_matrix::Measurement;

pub(super) fn read(text: impl Read) -> Result<Vec<Measurement>, String> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text);
    let mut figures = Vec::new();
    for row in reader.into_records() {
        let row = row.map_err(|error| error.to_string())?;
        let is_header = row.iter().map(str::to_lowercase).eq(["name", "value", "unit"]);
        if is_header || row.iter().all(str::is_empty) {
            continue;
        }
        let line = row.position().map_or(0, csv::Position::line);
        let (name, value, unit) = row.iter().collect_tuple().ok_or_else(|| {
            format!("line {line} is not the three fields name,value,unit, with commas between")
        })?;
        let number = value.parse().ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or_else(|| {
            format!("line {line}: `{value}` is not a finite number, such as 12.5")
        })?;
        figures.push(Measurement::new(name, number, unit));
    }
    Ok(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_a_bom_and_blank_lines_change_nothing() {
        let expected = Ok(vec![Measurement::new("n=1,024", 1.5e3, "us")]);
        assert_eq!(read(&b"\"n=1,024\",1.5e3,us"[..]), expected);
        assert_eq!(
            read("\u{feff}Name,Value,Unit\r\n\r\n\"n=1,024\", 1500 ,us\r\n,,\r\n".as_bytes()),
            expected
        );
    }

    #[test]
    fn a_bad_row_is_named() {
        assert!(read(&b"a,1,s\nb,NaN,s"[..]).unwrap_err().starts_with("line 2: `NaN`"));
        assert!(read(&b"a,1,5,s"[..]).unwrap_err().starts_with("line 1 is not the three"));
    }
}

//! Shortens text that is too long to show.

/// Shortens `text` to `width` characters. The middle is left out, since tools often end a message
/// with its fix.
pub fn shortened(text: &str, width: usize) -> String {
    let starts = text.char_indices().map(|(at, _)| at).collect::<Vec<_>>();
    if starts.len() <= width {
        return text.to_owned();
    }
    let (head, tail) = (starts[width * 2 / 3], starts[starts.len() - (width - width * 2 / 3)]);
    format!("{}…{}", &text[..head], &text[tail..])
}

//! Cuts PTX into words, strings and punctuation, leaving out comments.

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

pub fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let (length, keep) = match first {
            '/' if rest.starts_with("//") => (through("\n", 2), false),
            '/' if rest.starts_with("/*") => (through("*/", 2), false),
            '"' => (through("\"", 1), true),
            _ if is_word(first) => (word_length(rest), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        let (text, after) = rest.split_at(length);
        if keep {
            tokens.push(Token { text, line });
        }
        line += text.bytes().filter(|&byte| byte == b'\n').count() as u32;
        rest = after;
    }
    tokens
}

pub fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '%' | '.')
}

/// A double colon belongs to a modifier, as in `.L2::128B`; a single one ends a label.
fn word_length(text: &str) -> usize {
    let length = text.find(|letter| !is_word(letter)).unwrap_or(text.len());
    match text[length..].strip_prefix("::") {
        Some(rest) => length + 2 + word_length(rest),
        None => length,
    }
}

//! Formats a set of numbers, such as `{0…11}`, `{28,36,…,172}` or `{1,4,7…9}`.

/// Shorter progressions are listed number by number.
const MIN_CONSECUTIVE_COUNT: usize = 3;
const MIN_STRIDED_COUNT: usize = 5;

/// The arithmetic progression at the start of a list of numbers.
struct Progression {
    step: u64,
    length: usize,
}

/// As in a shell's brace expansion, all terms are zero-padded to the width of the first.
fn find_progression(numbers: &[&str]) -> Option<Progression> {
    let mut previous: u64 = numbers.first()?.parse().ok()?;
    let second: u64 = numbers.get(1)?.parse().ok()?;
    let step = second.checked_sub(previous).filter(|&step| step > 0)?;
    let width = numbers[0].len();
    let mut length = 1;
    while let Some(&digits) = numbers.get(length)
        && let Some(expected) = previous.checked_add(step)
        && digits.parse() == Ok(expected)
        && (digits.len() == width || !digits.starts_with('0'))
    {
        previous = expected;
        length += 1;
    }
    Some(Progression { step, length })
}

/// Denotes exactly `numbers`, which are distinct, and sorted by length and then by value.
pub(super) fn format_number_set(mut numbers: &[&str]) -> String {
    let mut terms = Vec::new();
    while let Some(&first) = numbers.first() {
        let consumed_count = match find_progression(numbers) {
            Some(Progression { step: 1, length }) if length >= MIN_CONSECUTIVE_COUNT => {
                terms.push(format!("{first}…{}", numbers[length - 1]));
                length
            }
            Some(Progression { length, .. }) if length >= MIN_STRIDED_COUNT => {
                terms.push(format!("{first},{},…,{}", numbers[1], numbers[length - 1]));
                length
            }
            _ => {
                terms.push(first.to_owned());
                1
            }
        };
        numbers = &numbers[consumed_count..];
    }
    format!("{{{}}}", terms.join(","))
}

/// Gives only the count and the bounds of `numbers`, as in `{36 of 787…864}`.
pub(super) fn summarize_number_set(numbers: &[&str]) -> String {
    let values = numbers.iter().flat_map(|digits| digits.parse::<u64>());
    let minimum = values.clone().min().unwrap_or_default();
    let maximum = values.max().unwrap_or_default();
    format!("{{{} of {minimum}…{maximum}}}", numbers.len())
}

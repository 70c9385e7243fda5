// SPDX-License-Identifier: GPL-2.0

//! Lists of hosts as Slurm and pdsh write them, such as `node[001-500,503],login1`.

use std::collections::BTreeMap;

/// More than a subnet has LIDs.
const MAX_NAMES: usize = 65_536;

fn too_many() -> String {
    format!("a list can have up to {MAX_NAMES} names")
}

/// The numbers of `7` or `001-500`, each as wide as the first.
fn numbers(range: &str) -> Result<Vec<String>, String> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let width = first.trim().len();
    match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
        (Ok(first), Ok(last)) if last.saturating_sub(first) >= MAX_NAMES => Err(too_many()),
        (Ok(first), Ok(last)) if first <= last => {
            Ok((first..=last).map(|it| format!("{it:0width$}")).collect())
        }
        _ => Err(format!(
            "\"{range}\" is neither a number nor a rising range such as 001-500"
        )),
    }
}

/// The names of one item, which has commas only between brackets.
fn expand_item(mut rest: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or("a \"[\" is not closed")?;
        let mut longer = Vec::new();
        for name in &names {
            for range in ranges.split(',') {
                longer.extend(numbers(range)?.iter().map(|it| format!("{name}{text}{it}")));
                if longer.len() > MAX_NAMES {
                    return Err(too_many());
                }
            }
        }
        (names, rest) = (longer, after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Each name of a list, whose items are separated by commas or white space.
pub(crate) fn expand(list: &str) -> Result<Vec<String>, String> {
    let (mut is_in_brackets, mut names) = (false, Vec::new());
    let is_separator = |it: char| {
        is_in_brackets = it == '[' || (is_in_brackets && it != ']');
        !is_in_brackets && (it == ',' || it.is_whitespace())
    };
    for item in list.split(is_separator).filter(|it| !it.is_empty()) {
        names.extend(expand_item(item)?);
        if names.len() > MAX_NAMES {
            return Err(too_many());
        }
    }
    match names.is_empty() {
        true => Err("the list is empty".into()),
        false => Ok(names),
    }
}

/// Splits a name around its last number. A GUID, an IPv6 address or a phrase is left whole.
fn split(name: &str) -> Option<(&str, &str, &str)> {
    let end = name.rfind(|it: char| it.is_ascii_digit())? + 1;
    let start = name[..end]
        .trim_end_matches(|it: char| it.is_ascii_digit())
        .len();
    let is_numbered = end - start < 10 && !name.contains([':', ' ']) && !name.starts_with("0x");
    is_numbered.then(|| (&name[..start], &name[start..end], &name[end..]))
}

/// A list that [`expand`] turns into these names, in some order.
pub(crate) fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let (mut groups, mut items) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for name in names {
        match split(name) {
            Some((start, digits, end)) => groups.entry((start, end)).or_default().push(digits),
            None => items.push(name.to_owned()),
        }
    }
    for ((start, end), mut digits) in groups {
        digits.sort_by_key(|it| (it.len(), *it));
        let mut runs: Vec<(&str, &str)> = Vec::new();
        for &number in &digits {
            let follows = |(first, last): &&mut (&str, &str)| {
                last.parse()
                    .is_ok_and(|it: u64| format!("{:01$}", it + 1, first.len()) == number)
            };
            match runs.last_mut().filter(follows) {
                Some(run) => run.1 = number,
                None => runs.push((number, number)),
            }
        }
        let text = |(first, last): (&str, &str)| match first == last {
            true => first.to_owned(),
            false => format!("{first}-{last}"),
        };
        let ranges = Vec::from_iter(runs.into_iter().map(text)).join(",");
        items.push(match digits.len() {
            1 => format!("{start}{ranges}{end}"),
            _ => format!("{start}[{ranges}]{end}"),
        });
    }
    items.join(",")
}

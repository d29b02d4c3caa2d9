//! Makes the names of functions shorter.

use std::borrow::Cow;

/// `name` in at most `room` characters. The modules of types go first, then generic arguments, the trait, the function's
/// own modules and at last the start. The crate stays longest, as it says whose code this is.
pub(crate) fn shorten(name: &str, room: usize) -> Cow<'_, str> {
    let steps: [&dyn Fn(&str) -> String; 4] =
        [&without_modules_of_types, &without_generic_arguments, &without_trait, &without_modules];
    let mut short = Cow::from(name);
    for step in steps {
        if short.chars().count() > room {
            short = step(&short).into();
        }
    }
    match short.chars().count().saturating_sub(room) {
        0 => short,
        excess => {
            ['…'].into_iter().chain(short.chars().skip(excess + 1).skip_while(|c| matches!(c, '…' | ':'))).collect()
        }
    }
}

/// `<a::b::Type<c::Item> as d::Trait>::f` becomes `<a::Type<Item> as Trait>::f`.
fn without_modules_of_types(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for piece in name.split_inclusive(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | ':')) {
        let path = piece.rsplit_once("::").filter(|_| depth > 0 && !piece.starts_with("::"));
        if path.is_some() && !short.contains("::") {
            short.extend(piece.split_inclusive("::").next());
        }
        short += path.map_or(piece, |(_, last)| last);
        match piece.chars().next_back() {
            Some('<') => depth += 1,
            Some('>') if !short.ends_with("->") => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    short
}

/// `<a::Type as Trait>::f` becomes `a::Type::f`, and `a::<impl Trait for Type>::f` the same.
fn without_trait(name: &str) -> String {
    // The innermost brackets go first.
    let Some((before, rest)) = name.split_once('>') else { return name.to_owned() };
    let Some((modules, inside)) = before.rsplit_once('<') else { return name.to_owned() };
    let kept = match (inside.split_once(" as "), inside.split_once(" for ")) {
        // A type parameter says less than the trait that is implemented for it.
        (Some((own_type, own_trait)), _) if own_trait.contains("::") && !own_type.contains("::") => own_trait,
        (Some((own_type, _)), _) | (None, Some((_, own_type))) => own_type,
        (None, None) => inside.trim_start_matches("impl "),
    };
    without_trait(&format!("{modules}{}{rest}", kept.trim_start_matches('&').trim_start_matches("mut ")))
}

/// `a::b::c::Type::f::{closure#0}` becomes `a::…::Type::f::{closure#0}`.
fn without_modules(name: &str) -> String {
    let segments = Vec::from_iter(name.split("::"));
    let function = segments.iter().rposition(|segment| !segment.starts_with('{')).unwrap_or(0);
    let own_type = segments.iter().rposition(|segment| segment.starts_with(char::is_uppercase));
    match own_type.unwrap_or(function).min(function) {
        ..=1 => name.to_owned(),
        kept => format!("{}::…::{}", segments[0], segments[kept..].join("::")),
    }
}

/// `<Type<Item> as Trait>::f::<u8>` becomes `<Type as Trait>::f`.
pub(crate) fn without_generic_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for (at, c) in name.char_indices() {
        let follows_name = || short.ends_with(|last: char| last.is_alphanumeric() || matches!(last, '_' | ':'));
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name() && !short.ends_with("operator") && !name[at..].starts_with("<impl ") => {
                short.truncate(short.trim_end_matches(':').len());
                depth = 1;
            }
            '>' if depth > 0 && !name[..at].ends_with('-') => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    short
}

/// `std::sync::Mutex<T>::lock::<app::State>` becomes `lock`.
pub(crate) fn last_segment(name: &str) -> &str {
    let mut depth = 0_usize;
    let outermost = name.split("::").filter(|segment| {
        let is_plain = depth == 0 && segment.chars().all(|c| c.is_alphanumeric() || c == '_');
        let closed = segment.matches('>').count() - segment.matches("->").count();
        depth = (depth + segment.matches('<').count()).saturating_sub(closed);
        is_plain
    });
    outermost.last().unwrap_or(name)
}

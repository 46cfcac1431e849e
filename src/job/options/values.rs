//! Parsers for the values of options. An error says what to give instead.

use std::ops::Range;

use crate::{backend::choice::Device, format::ByteOrder, message::Message};

/// Reads `2G`, `1.5GiB`, `200MB` or a plain number. Each step is 1024, as for `sort` and Slurm.
fn size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text.trim()).ok()
}

pub fn bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = size(text).filter(|bytes| *bytes > 0).and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("give a size such as 500M or 2G")
}

/// Unlike a budget, an offset may be 0, and needs a unit if it has a fraction.
pub fn offset(text: &str) -> Result<u64, &'static str> {
    let has_unit = text.trim().ends_with(char::is_alphabetic);
    let bytes = if has_unit { size(text) } else { text.trim().parse().ok() };
    bytes.ok_or("give a number of bytes, such as 512 or 2K")
}

pub fn text(text: &str) -> Result<String, &'static str> {
    Ok(text.into())
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    text.to_lowercase().parse().map_err(|_| "give true or false")
}

pub fn whole(text: &str) -> Result<i32, &'static str> {
    text.parse().map_err(|_| "give a whole number")
}

/// `all` chooses no single series. A batch then takes each in turn.
pub fn series(text: &str) -> Result<Option<usize>, &'static str> {
    let number = (!text.eq_ignore_ascii_case("all")).then(|| text.parse());
    number.transpose().map_err(|_| "give a number from 0, or all")
}

pub fn byte_order(text: &str) -> Result<ByteOrder, &'static str> {
    match text.to_lowercase().as_str() {
        "little" => Ok(ByteOrder::Little),
        "big" => Ok(ByteOrder::Big),
        _ => Err("give little or big"),
    }
}

pub fn zarr_version(text: &str) -> Result<u8, &'static str> {
    text.parse().ok().filter(|version| matches!(version, 2 | 3)).ok_or("give 2 or 3")
}

/// An empty VOLFILTER_DEVICE counts as an unset one.
pub fn device(name: &str) -> Result<Device, Message> {
    if name.is_empty() { Ok(Device::Auto) } else { Ok(name.parse()?) }
}

/// Reads `N` or `N,M`.
pub fn channels(text: &str) -> Result<Vec<usize>, String> {
    let mut channels = Vec::new();
    for word in text.split(',') {
        match word.trim().parse() {
            Ok(channel) if channels.contains(&channel) => {
                return Err(format!("{channel} is there twice; give each channel once"));
            }
            Ok(channel) => channels.push(channel),
            Err(_) => return Err("give channels by number, counted from 0, as in 1 or 0,2".into()),
        }
    }
    Ok(channels)
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| "give a whole number of 1 or more".into())
}

pub fn slices(text: &str) -> Result<Range<usize>, String> {
    range(text, "slice", "100:120")
}

/// Reads a range, or the one time point `N`.
pub fn times(text: &str) -> Result<Range<usize>, String> {
    match text.trim().parse::<u32>() {
        Ok(point) => Ok(point as usize..point as usize + 1),
        Err(_) => range(text, "time point", "0:10"),
    }
}

/// Reads `A:B`, `A:` or `:B`.
fn range(text: &str, noun: &str, example: &str) -> Result<Range<usize>, String> {
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
    let (start, end) = text.trim().split_once(':').unwrap_or(("?", "?"));
    match bound(start, 0).zip(bound(end, usize::MAX)) {
        Some((start, end)) if start < end => Ok(start..end),
        Some((start, _)) => Err(format!(
            "A:B means {noun}s A to B-1, so this is empty; one {noun} is {start}:{}",
            start.saturating_add(1)
        )),
        None => Err(format!("give A:B for {noun}s A to B-1, counted from 0, as in {example}")),
    }
}

/// Reads three ranges, along x, y and z.
pub fn crop(text: &str) -> Result<[Range<usize>; 3], String> {
    let ranges: Option<Vec<_>> = text.split(',').map(|range| slices(range).ok()).collect();
    ranges.and_then(|ranges| ranges.try_into().ok()).ok_or_else(|| {
        "give three ranges A:B with A below B, in x,y,z order and from 0, as in 100:200,:,:50"
            .into()
    })
}

pub fn voxel(text: &str) -> Result<[usize; 3], String> {
    let numbers: Option<Vec<_>> = text.split(',').map(|it| it.trim().parse().ok()).collect();
    let voxel = numbers.and_then(|numbers| numbers.try_into().ok());
    voxel.ok_or_else(|| "give three whole numbers from 0, as in 200,150,40".into())
}

/// Reads `X,Y,Z`, or one size for all three.
pub fn chunks(text: &str) -> Result<[usize; 3], String> {
    let sizes = voxel(text).or_else(|_| positive(text).map(|size| [size; 3]));
    let sizes = sizes.ok().filter(|sizes| !sizes.contains(&0));
    sizes.ok_or_else(|| {
        "give three whole numbers of 1 or more, in x,y,z order, as in 128,128,64".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_count_in_steps_of_1024() {
        for (text, expected) in
            [("512", 512), ("2k", 2048), ("200MB", 200 << 20), ("1.5GiB", 3 << 29)]
        {
            assert_eq!(bytes(text), Ok(expected));
        }
        assert!(["", "0", "-1G", "2X", "G", "nan"].iter().all(|text| bytes(text).is_err()));
    }

    #[test]
    fn a_range_may_be_open_but_not_empty() {
        assert_eq!(slices(":4"), Ok(0..4));
        assert_eq!(slices("4:"), Ok(4..usize::MAX));
        assert!(["4", "4:4", "5:4", "-1:3", "1:2:3"].iter().all(|text| slices(text).is_err()));
    }
}

//! Opens a TIFF: finds its flavour, picks a series and checks it against the size of the file.

use std::{cell::RefCell, io};

use tiff::tags::PhotometricInterpretation::RGBPalette;

use super::{
    calibration,
    colour::{is_rgb, values_of},
    compression::Codec,
    decode::{ListedPage, PageDecoder, list_pages},
    directory::TiffFile,
    imagej, lab,
    metadata::{Flavour, Metadata},
    ome,
    page::Page,
    plain,
    series::{OpenedTiff, Series},
    shaped,
    tag::{self, Variant},
    vendor,
};
use crate::{
    error::Result,
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{
            Header, Native,
            axes::{self, Axis},
        },
        io::{
            codec::Decoder,
            contiguous::{FileDecoder, Placement},
            fault::{InFile, refuse},
            input_stream::InputStream,
            limits,
        },
    },
    message::{JobOption, Message, message},
};

pub fn open(mut stream: InputStream, options: &ReadOptions) -> Result<Decoding> {
    let name = stream.name().to_owned();
    let (file, size) = stream.make_seekable()?;
    let file = &TiffFile::new(file, size, name.clone()).in_file(&name)?;
    let (pages, description) = &pages_and_description(file).in_file(&name)?;
    let folder = name.parent().filter(|_| name.is_file()).map(Into::into);
    let opened =
        OpenedTiff { file, pages, description, folder, options, notes: RefCell::default() };
    let described = match ome::read(&opened).transpose() {
        Some(described) => described,
        None => read_single_file(&opened).in_file(&name),
    };
    let (series, is_rearranged) = plain::choose_series(&opened, described)?;
    let mut notes = opened.notes.take();
    notes.extend(plain::note_on_slabs(&opened, &series));

    let sample = series.page_format.sample_type().in_file(&name)?;
    let mut header = Header::new(sample, series.axes.clone());
    header.check_limits().in_file(&name)?;
    header.is_relabelled = is_rearranged;
    let files = series.other_files.clone();
    let mut pages = PageDecoder::new(file.clone(), files.clone(), &series.pages).in_file(&name)?;
    let first = pages.load(0, None)?;
    pages.is_compressed = first.codec != Codec::None;
    let decoder: Box<dyn Decoder> = if (series.pages.len() as u64) < series.needed_pages() {
        let placement = unlisted_placement(file, &series, &first, &header).in_file(&name)?;
        Box::new(FileDecoder { file: file.file.clone(), name, placement })
    } else {
        // A truncated file most likely lacks its last page.
        let last = pages.load(series.pages.len() - 1, None)?;
        let others = files.iter().filter_map(|path| path.metadata().ok());
        let size = size + others.map(|found| found.len()).sum::<u64>();
        check_ratio(&header, &first, &last, size).in_file(&name)?;
        Box::new(pages)
    };
    let mut metadata = describe(&mut header, &opened, series, &first).in_file(&first.file.name)?;
    let decoder = lab::widen(decoder, &mut header, &mut metadata);
    header.native = Native::new(metadata);
    Ok(Decoding { header, decoder, notes, files })
}

fn pages_and_description(file: &TiffFile) -> io::Result<(Vec<ListedPage>, Vec<u8>)> {
    let mut pages = Vec::new();
    let listing = list_pages(file, &mut pages);
    let description = if pages.is_empty() { Vec::new() } else { file.first()?.description()? };
    // Over 4 GiB, older ImageJ writes an offset of the second directory that has overflowed. It
    // never reads that directory itself.
    if !(pages.len() == 1 && file.size > u32::MAX.into() && imagej::wrote(&description)) {
        listing?;
    }
    vendor::correct_pages(file, &mut pages)?;
    Ok((pages, description))
}

/// Returns the series of a file without OME-XML, as its metadata describes it.
fn read_single_file(opened: &OpenedTiff) -> io::Result<Series> {
    if let Some(series) = imagej::read(opened)? {
        return Ok(series);
    }
    let series = shaped::read(opened)?.map_or_else(|| plain::read(opened), Ok)?;
    match &series.flavour {
        Flavour::Shaped(keys) if shaped::is_deliberate(keys) => Ok(series),
        _ => vendor::read(opened, series),
    }
}

/// Completes the header from the series and its first page, and returns the other metadata.
fn describe(
    header: &mut Header,
    opened: &OpenedTiff,
    series: Series,
    first: &Page,
) -> io::Result<Metadata> {
    let Series { page_format, flavour, .. } = series;
    let directory = first.file.directory(series.pages[0].directory)?;
    let mut colour = directory.sound_tags(&[tag::PhotometricInterpretation, tag::ExtraSamples]);
    let colour_map = directory.sound_tags(&[tag::ColorMap]).pop();
    // Past 8 bits, an instrument's 256 colours span the display range, and are not a palette.
    let is_display_range = matches!(flavour, Flavour::Vendor(_)) && page_format.bits > 8;
    let is_palette = tag::photometric(&colour) == Some(RGBPalette) && !is_display_range;
    colour.extend(colour_map.clone().filter(|_| is_palette));
    if first.is_ycbcr && first.codec == Codec::Jpeg {
        // The decoder turns such samples into RGB.
        colour.clear();
    }
    // ImageJ uses a colour map even if no tag announces a palette.
    let is_shown =
        page_format.samples == 1 && (is_palette || matches!(flavour, Flavour::ImageJ(_)));
    header.values =
        values_of(&directory, page_format.bits, colour_map.as_ref().filter(|_| is_shown));
    header.spacing = series.spacing.unwrap_or_else(|| calibration::spacing_of_tags(&directory));
    header.scale = series.scale;
    header.seconds_per_frame = series.seconds_per_frame;
    header.series_count = series.count;
    header.compression = first.codec.to_string();
    let (name, lacks_axis_names) = match &flavour {
        Flavour::Plain(_) => ("plain", directory.software().starts_with("tifffile")),
        Flavour::Shaped(keys) => ("tifffile", shaped::letters(keys).is_none()),
        Flavour::ImageJ(_) => ("ImageJ", false),
        Flavour::Ome(_) => ("OME", false),
        Flavour::Vendor(instrument) => (&*instrument.name, false),
    };
    let variant = if opened.file.variant == Variant::Big { ", BigTIFF" } else { "" };
    header.flavour = format!("{name}{variant}");
    let remarks = directory.sound_tags(&[&tag::REMARKS[..], &vendor::TEXT_TAGS].concat());
    let has_unclear_axes =
        lacks_axis_names && opened.options.axes.is_none() && shaped::is_unclear(&header.axes);
    let resolution = directory.sound_tags(&calibration::RESOLUTION_TAGS);
    Ok(Metadata {
        flavour,
        page_format,
        colour,
        resolution,
        remarks,
        has_unclear_axes,
        is_widened: false,
    })
}

/// Tells which axes to give, if tifffile did not name them and another one may be z. In a folder,
/// the names of the files tell which axis is z.
pub fn doubt_about_axes(header: &Header) -> Option<Message> {
    let own = header.native.get::<Metadata>()?;
    (own.has_unclear_axes && header.slice_names.is_empty()).then(|| {
        let axes = axes::significant(&header.axes);
        let give = |letters: &str| JobOption::Axes.set_to(letters);
        let advice = match &*axes::letters(&axes) {
            "syx" => message!(give("zyx"), " for slices, or ", give("syx"), " for colours"),
            "qzyx" => message!(give("tzyx"), ", czyx or zcyx"),
            letters => {
                let example = letters.replacen('q', "t", 1).replacen('q', "c", 1);
                message!("their letters, as in ", give(&example))
            }
        };
        let shape = Vec::from_iter(axes.iter().map(|it| it.size.to_string())).join("x");
        message!("tifffile saved it without naming its axes ({shape}); give ", advice)
    })
}

/// Finds the planes of a file in which one directory stands for many, which lie back to back.
fn unlisted_placement(
    file: &TiffFile,
    series: &Series,
    first: &Page,
    header: &Header,
) -> io::Result<Placement> {
    let (listed, needed) = (series.pages.len(), series.needed_pages());
    let claim = format!("its metadata needs {needed} pages");
    let Some(start) = first.contiguous_start().filter(|_| listed == 1) else {
        refuse!("it is truncated or damaged: {claim}, and it has {listed}");
    };
    let (order, sample_bytes) = (file.order, header.sample.bytes());
    let placement = Placement { start, length: header.data_bytes(), order, sample_bytes };
    placement.check_within(file.size)?;
    if (start..start + placement.length).contains(&series.pages[0].directory) {
        refuse!("it is damaged: {claim}, and its directory lies among them");
    }
    Ok(placement)
}

/// Refuses an array that files of `size` bytes cannot hold.
fn check_ratio(header: &Header, first: &Page, last: &Page, size: u64) -> io::Result<()> {
    let stored = axes::element_count(&header.axes) * u64::from(first.page_format.bits) / 8;
    if first.is_stored_in_full() && last.is_stored_in_full() && stored > size {
        refuse!("it is damaged: its pages overlap, since they need {stored} bytes of its {size}");
    }
    if header.data_bytes() > limits::decoded_tiff_bytes(size) {
        let (claimed, ratio) = (axes::summary(&header.axes), limits::TIFF_RATIO);
        refuse!("it claims a size of {claimed}, over the limit of {ratio} times its {size} bytes");
    }
    Ok(())
}

/// Sets the names and the colours of the channels, if the metadata has one for each.
pub fn name_channels(header: &mut Header) {
    /// A pixel with more samples is a spectrum, whose bands do not share one name.
    const MOST_NAMED_SAMPLES: usize = 4;
    let natives = match &header.slice_metadata[..] {
        of_channels @ [_, _, ..] => of_channels,
        _ => std::slice::from_ref(&header.native),
    };
    let (mut names, mut colours) = (Vec::new(), Vec::new());
    for own in natives.iter().filter_map(Native::get::<Metadata>) {
        // Each list is empty, unless it covers all the channels that the metadata knows.
        let (own_names, own_colours) = match &own.flavour {
            Flavour::Ome(xml) => ome::channels(xml).unwrap_or_default(),
            Flavour::ImageJ(it) => (it.channel_names(), it.channel_colours(&own.colour)),
            Flavour::Vendor(it) => (it.channel_names.clone(), it.channel_colours.clone()),
            Flavour::Plain(_) | Flavour::Shaped(_) => continue,
        };
        names.extend(own_names);
        colours.extend(own_colours);
    }
    let (count, samples) = (header.channels(), header.size(Axis::Sample));
    if samples <= MOST_NAMED_SAMPLES && names.len() * samples == count {
        names = names.into_iter().flat_map(|name| vec![name; samples]).collect();
    }
    if colours.len() != count && is_rgb(header) {
        colours = header.colours_of_samples();
    }
    header.channel_names = if names.len() == count { names } else { Vec::new() };
    header.channel_colours = if colours.len() == count { colours } else { Vec::new() };
}

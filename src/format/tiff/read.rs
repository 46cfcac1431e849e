//! Opens a TIFF: finds its flavour, picks a series and checks it against the size of the file.

use std::io;

use tiff::tags::PhotometricInterpretation::RGBPalette;

use super::{
    calibration,
    compression::Codec,
    series::{Flavour, Metadata, OpenedTiff, Series},
};

use super::{
    decode::{PageDecoder, Pages},
    directory::Directory,
};

use super::{
    directory::TiffFile,
    imagej, ome,
    page::Page,
    page_format::PageFormat,
    plain, regroup, shaped,
    tag::{self, Tag, Variant},
    values, vendor,
};
use crate::{
    error::Result,
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{Header, Native},
    },
};

use crate::format::{
    header::axes,
    io::{
        codec::Decoder,
        contiguous::{FileDecoder, Placement},
        fault::{InFile, refuse},
        input_stream::InputStream,
        limits,
    },
};

pub fn open(mut stream: InputStream, options: &ReadOptions) -> Result<Decoding> {
    let name = stream.name().to_owned();
    let (file, size) = stream.make_seekable()?;
    let file = TiffFile::new(file, size, name.clone()).in_file(&name)?;
    let (mut pages, fault) = file.pages();
    let description = match pages.first() {
        Some(first) => file.directory(first.directory).and_then(|found| found.description()),
        None => Ok(Vec::new()),
    };
    let description = description.in_file(&name)?;
    // Over 4 GiB, older ImageJ points past the end of what offsets can address. It reads no
    // further than the first directory itself.
    let is_excused = pages.len() == 1 && size > u32::MAX.into() && imagej::wrote(&description);
    if let Some(fault) = fault.filter(|_| !is_excused) {
        return Err(fault).in_file(&name);
    }
    vendor::mend(&file, &mut pages).in_file(&name)?;
    let folder = name.parent().filter(|_| name.is_file()).map(Into::into);
    let opened =
        OpenedTiff { file: &file, pages: &pages, description: &description, folder, options };
    let mut notes = Vec::new();
    let described = read_described(&opened, &mut notes);
    let (series, is_rearranged) = regroup::settle(&opened, described, &mut notes)?;
    notes.extend(regroup::note_on_slabs(&opened, &series));
    let mut decoding = assemble(file, series, options, notes)?;
    decoding.header.is_relabelled = is_rearranged;
    Ok(decoding)
}

/// The series as the metadata describes it.
fn read_described(opened: &OpenedTiff, notes: &mut Vec<String>) -> Result<Series> {
    match ome::read(opened, notes)? {
        Some(series) => Ok(series),
        None => read_single_file(opened, notes).in_file(&opened.file.name),
    }
}

fn read_single_file(opened: &OpenedTiff, notes: &mut Vec<String>) -> io::Result<Series> {
    if let Some(series) = imagej::read(opened, notes)? {
        return Ok(series);
    }
    let series = shaped::read(opened)?.map_or_else(|| plain::read(opened), Ok)?;
    match &series.flavour {
        Flavour::Shaped(metadata) if metadata.is_deliberate() => Ok(series),
        _ => vendor::read(opened, series, notes),
    }
}

fn assemble(
    file: TiffFile,
    series: Series,
    options: &ReadOptions,
    notes: Vec<String>,
) -> Result<Decoding> {
    let Series { axes, page_format, flavour, .. } = series;
    let name = file.name.clone();
    let mut header = Header::new(page_format.sample_type().in_file(&name)?, axes);
    header.check_limits().in_file(&name)?;
    let pages =
        Pages { main: file, others: series.other_files, addresses: series.pages, page_format };
    let first = pages.load(0)?;
    let home = pages.file_of(0)?;
    let directory = home.directory(pages.addresses[0].directory).in_file(&home.name)?;

    let resolution = directory.sound_tags(&calibration::RESOLUTION_TAGS);
    let mut colour = colour_tags(&directory, &first);
    let mut palette = directory.sound_tags(&[tag::COLOUR_MAP]).pop();
    if matches!(flavour, Flavour::Vendor(_)) && page_format.bits > 8 {
        // Its 256 colours span the display range, and are no palette.
        colour.retain(|it| it.code != tag::COLOUR_MAP);
    }
    // Only ImageJ keeps a colour map that counts without the tag that announces a palette.
    if page_format.samples > 1
        || !matches!(flavour, Flavour::ImageJ(_)) && tag::find(&colour, tag::COLOUR_MAP).is_none()
    {
        palette = None;
    }
    header.values = values::read(&directory, page_format.bits, palette.as_ref());
    let has_unclear_axes = options.axes.is_none()
        && shaped::is_unclear(&header.axes)
        && match &flavour {
            Flavour::Shaped(metadata) => !metadata.names_axes(),
            Flavour::Plain(_) => directory.software().starts_with("tifffile"),
            _ => false,
        };
    let from_tags = || calibration::described_spacing(&resolution, [None; 3], None);
    header.spacing = series.spacing.unwrap_or_else(from_tags);
    header.scale = series.scale;
    header.seconds_per_frame = series.seconds_per_frame;
    header.series_count = series.place.1;
    header.compression = first.codec.to_string();
    header.flavour = match &flavour {
        Flavour::Plain(_) => "plain",
        Flavour::Shaped(_) => "tifffile",
        Flavour::ImageJ(_) => "ImageJ",
        Flavour::Ome(_) => "OME",
        Flavour::Vendor(metadata) => &metadata.name,
    }
    .into();
    if pages.main.variant == Variant::Big {
        header.flavour += ", BigTIFF";
    }
    let remarks = directory.sound_tags(&[&tag::remarks()[..], &vendor::TEXT_TAGS].concat());
    header.native = Native::new(Metadata {
        flavour,
        page_format,
        colour,
        resolution,
        remarks,
        has_unclear_axes,
    });
    let files = pages.others.clone();
    let decoder = decoder(pages, &first, &header)?;
    Ok(Decoding { header, decoder, notes, files })
}

/// What tifffile's array may be, if its axes have no names and z matters. The names of a folder's
/// files tell which axis is z.
pub fn doubt_about_axes(header: &Header) -> Option<String> {
    let own = header.native.get::<Metadata>()?;
    (own.has_unclear_axes && header.slice_names.is_empty()).then(|| {
        let axes = axes::significant(&header.axes);
        let advice = match &*axes::letters(&axes) {
            "syx" => "--axes zyx for slices, or --axes syx for colours".to_owned(),
            "qzyx" => "--axes tzyx, czyx or zcyx".to_owned(),
            letters => {
                let example = letters.replacen('q', "t", 1).replacen('q', "c", 1);
                format!("their letters, as in --axes {example}")
            }
        };
        let shape: Vec<_> = axes.iter().map(|it| it.size.to_string()).collect();
        format!("tifffile saved it without naming its axes ({}); give {advice}", shape.join("x"))
    })
}

fn decoder(pages: Pages, first: &Page, header: &Header) -> Result<Box<dyn Decoder>> {
    let name = pages.main.name.clone();
    let (page_format, sample_bytes) = (pages.page_format, header.sample.bytes());
    let needed = axes::element_count(&header.axes) / axes::element_count(&page_format.axes());
    if (pages.addresses.len() as u64) < needed {
        let placement = unlisted_placement(&pages, first, header, needed).in_file(&name)?;
        return Ok(Box::new(FileDecoder { file: pages.main.file, name, placement }));
    }
    let others = pages.others.iter().filter_map(|path| path.metadata().ok());
    let size = pages.main.size + others.map(|found| found.len()).sum::<u64>();
    // A cut file most likely lacks its last page.
    let last = pages.load(pages.addresses.len() - 1)?;
    let is_stored_in_full = first.is_stored_in_full() && last.is_stored_in_full();
    check_ratio(header, &page_format, size, is_stored_in_full).in_file(&name)?;
    Ok(Box::new(PageDecoder::new(pages, sample_bytes, first.codec)))
}

/// The layout in which one directory stands for many planes, which lie back to back.
fn unlisted_placement(
    pages: &Pages,
    first: &Page,
    header: &Header,
    needed: u64,
) -> io::Result<Placement> {
    let listed = pages.addresses.len();
    let Some(start) = first.contiguous_start().filter(|_| listed == 1) else {
        refuse!(
            "it is truncated or damaged: its metadata needs {needed} pages, and it has {listed}"
        );
    };
    let (order, sample_bytes) = (pages.main.order, header.sample.bytes());
    let placement = Placement { start, length: header.data_bytes(), order, sample_bytes };
    placement.check_within(pages.main.size)?;
    if (start..start + placement.length).contains(&pages.addresses[0].directory) {
        refuse!(
            "it is damaged: its metadata needs {needed} pages, and its directory lies among them"
        );
    }
    Ok(placement)
}

fn check_ratio(
    header: &Header,
    page_format: &PageFormat,
    size: u64,
    is_stored_in_full: bool,
) -> io::Result<()> {
    let stored = axes::element_count(&header.axes) * u64::from(page_format.bits) / 8;
    if is_stored_in_full && stored > size {
        refuse!("it is damaged: its pages overlap, since they need {stored} bytes of its {size}");
    }
    if header.data_bytes() > limits::decoded_tiff_bytes(size) {
        refuse!(
            "it claims a size of {}, over the limit of {} times its {size} bytes",
            axes::summary(&header.axes),
            limits::TIFF_RATIO
        );
    }
    Ok(())
}

/// What the decoded samples mean.
fn colour_tags(directory: &Directory, page: &Page) -> Vec<Tag> {
    if page.is_ycbcr && page.codec == Codec::Jpeg {
        return Vec::new();
    }
    let mut tags = directory.sound_tags(&[tag::PHOTOMETRIC, tag::EXTRA_SAMPLES]);
    if directory.number(tag::PHOTOMETRIC, 1).ok() == Some(RGBPalette as u64) {
        tags.extend(directory.sound_tags(&[tag::COLOUR_MAP]));
    }
    tags
}

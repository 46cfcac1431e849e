//! An RGB picture that takes pixels and text, and becomes a PNG.

use std::io::{self, Write};

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use volfilter::internal::{JobName, MARK};

pub type Colour = [u8; 3];

const BACKGROUND: Colour = [255; 3];
const INK: u8 = 20;
const FONT: (FontWeight, RasterHeight) = (FontWeight::Regular, RasterHeight::Size20);
pub const GAP: usize = 12;
pub const LINE_HEIGHT: usize = 24;
pub const CHARACTER_WIDTH: usize = get_raster_width(FONT.0, FONT.1);

pub struct Canvas {
    width: usize,
    pixels: Vec<Colour>,
}

impl Canvas {
    pub fn new(width: usize, height: usize) -> Self {
        Self { width, pixels: vec![BACKGROUND; width * height] }
    }

    fn pixel(&mut self, [x, y]: [usize; 2]) -> Option<&mut Colour> {
        self.pixels.get_mut(y * self.width + x).filter(|_| x < self.width)
    }

    pub fn set(&mut self, at: [usize; 2], colour: Colour) {
        self.pixel(at).into_iter().for_each(|pixel| *pixel = colour);
    }

    pub fn fill(&mut self, [left, top]: [usize; 2], [width, height]: [usize; 2], colour: Colour) {
        (0..width * height).for_each(|it| self.set([left + it % width, top + it / width], colour));
    }

    /// Writes a line whose top left corner is at the given place.
    pub fn write(&mut self, [left, top]: [usize; 2], text: &str) {
        let glyph = |character| get_raster(character, FONT.0, FONT.1);
        let glyphs = text.chars().filter_map(|character| glyph(character).or_else(|| glyph('?')));
        for (column, glyph) in glyphs.enumerate() {
            for (y, row) in glyph.rows().enumerate() {
                for (x, &cover) in row.iter().enumerate() {
                    let grey = (u8::MAX - cover).max(INK);
                    let pixel = self.pixel([left + column * CHARACTER_WIDTH + x, top + y]);
                    pixel.into_iter().flatten().for_each(|under| *under = grey.min(*under));
                }
            }
        }
    }

    pub fn write_lines(&mut self, [left, top]: [usize; 2], lines: &[String]) {
        for (row, line) in lines.iter().enumerate() {
            self.write([left, top + row * LINE_HEIGHT], line);
        }
    }

    /// The pixels, row by row.
    pub fn bytes(&self) -> &[u8] {
        self.pixels.as_flattened()
    }

    pub fn to_png(&self) -> Vec<u8> {
        let (mut png, size) = (Vec::new(), [self.width, self.pixels.len() / self.width]);
        let written = write_png(&mut png, size, |rows| rows.write_all(self.bytes()));
        written.map(|()| png).expect("a picture is never empty, and is written to memory")
    }
}

/// Writes a PNG, whose pixels `draw` gives row by row.
pub fn write_png(
    to: &mut dyn Write,
    [width, height]: [usize; 2],
    draw: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder = png::Encoder::new(to, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.add_text_chunk("Comment".into(), MARK.into())?;
    let mut writer = encoder.write_header()?;
    let mut rows = writer.stream_writer_with_size(1 << 16)?;
    draw(&mut rows)?;
    rows.finish()?;
    Ok(writer.finish()?)
}

/// Breaks a text into lines of at most `width` pixels, at spaces where it can.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let (most, characters) = (width / CHARACTER_WIDTH, Vec::from_iter(text.chars()));
    let (mut lines, mut rest) = (Vec::new(), &characters[..]);
    while rest.len() > most {
        let end = rest[..=most].iter().rposition(|&it| it == ' ').map_or(most, |space| space + 1);
        lines.push(String::from_iter(&rest[..end]));
        rest = &rest[end..];
    }
    lines.push(String::from_iter(rest));
    lines
}

/// Names an input in at most `width` pixels. A long path loses its start.
pub fn caption((file, series): &JobName, width: usize) -> String {
    let name = series.map_or(file.clone(), |series| format!("{file}, series {series}"));
    match name.chars().count().saturating_sub(width / CHARACTER_WIDTH) {
        0 => name,
        surplus => "...".chars().chain(name.chars().skip(surplus + 3)).collect(),
    }
}

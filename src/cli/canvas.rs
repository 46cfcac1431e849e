//! An RGB picture that takes pixels and text, and becomes a PNG.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use volfilter::internal::MARK;

pub type Colour = [u8; 3];

const BACKGROUND: Colour = [255; 3];
const INK: u8 = 20;
const FONT: (FontWeight, RasterHeight) = (FontWeight::Regular, RasterHeight::Size20);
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

    pub fn set(&mut self, [x, y]: [usize; 2], colour: Colour) {
        if let Some(pixel) = self.pixels.get_mut(y * self.width + x).filter(|_| x < self.width) {
            *pixel = colour;
        }
    }

    /// Writes a line whose top left corner is at the given place.
    pub fn write(&mut self, [left, top]: [usize; 2], text: &str) {
        let glyph = |character| get_raster(character, FONT.0, FONT.1);
        let glyphs = text.chars().filter_map(|character| glyph(character).or_else(|| glyph('?')));
        for (column, glyph) in glyphs.enumerate() {
            for (y, row) in glyph.rows().enumerate() {
                for (x, &cover) in row.iter().enumerate() {
                    let grey = (u8::MAX - cover).max(INK);
                    self.set([left + column * CHARACTER_WIDTH + x, top + y], [grey; 3]);
                }
            }
        }
    }

    pub fn to_png(&self) -> Vec<u8> {
        self.encoded().expect("a picture is never empty, and is written to memory")
    }

    fn encoded(&self) -> Result<Vec<u8>, png::EncodingError> {
        let mut bytes = Vec::new();
        let height = self.pixels.len() / self.width;
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.add_text_chunk("Comment".into(), MARK.into())?;
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}

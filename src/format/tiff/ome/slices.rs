//! The input's header for each slice of an output folder.
//!
//! OME-XML may hold a record for every plane. Each slice gets only its own, so that writing a
//! folder does not parse all of them again for each.

use std::{borrow::Cow, collections::HashMap, io};

use super::schema::{WITHIN_Z, keeps_records, pixels_of, plane_of};
use crate::{
    format::{
        header::{Header, Native},
        tiff::{
            metadata::{Flavour, Metadata},
            xml::Element,
        },
    },
    volume::{Grid, Z},
};

pub struct SliceHeaders {
    input: Header,
    grid: Grid,
    /// The input's OME-XML without its `Plane` records.
    root: Option<Element>,
    /// The records of each of the input's slices, with their numbers among all records.
    records: HashMap<usize, Vec<(usize, Element)>>,
}

fn with_xml(header: &Header, xml: String) -> Header {
    let own = header.native.get::<Metadata>().cloned();
    let native = own.map(|own| Native::new(Metadata { flavour: Flavour::Ome(xml), ..own }));
    Header { native: native.unwrap_or_default(), ..header.clone() }
}

impl SliceHeaders {
    pub fn new(input: &Header, grid: Grid) -> io::Result<Self> {
        let mut headers = Self { input: input.clone(), grid, root: None, records: HashMap::new() };
        let Some(Flavour::Ome(xml)) = Flavour::of(input) else { return Ok(headers) };
        if let Some(pixels) = pixels_of(headers.root.insert(Element::parse(xml)?)) {
            for (number, plane) in pixels.all("Plane").enumerate().filter(|_| keeps_records(input))
            {
                let z = plane_of(plane) / input.size(WITHIN_Z);
                headers.records.entry(z).or_default().push((number, plane.clone()));
            }
            pixels.retain(|child| !child.is("Plane"));
        }
        // Each slice clones this header, which therefore must not hold the whole XML.
        headers.input = with_xml(input, String::new());
        Ok(headers)
    }

    pub fn of(&self, z: usize) -> Cow<'_, Header> {
        let Some(mut root) = self.root.clone() else { return Cow::Borrowed(&self.input) };
        let under = self.grid.range_under(Z, &(z..z + 1), self.input.extent()[Z]);
        // The neighbouring planes tell which way the stage moves.
        let margin = usize::from(!self.grid.keeps(Z, self.input.extent()));
        let planes = under.start.saturating_sub(margin)..under.end + margin;
        let mut records: Vec<_> = planes.filter_map(|z| self.records.get(&z)).flatten().collect();
        records.sort_by_key(|(number, _)| *number);
        if let Some(pixels) = pixels_of(&mut root) {
            pixels.insert("Channel", records.into_iter().map(|(_, plane)| plane.clone()));
        }
        Cow::Owned(with_xml(&self.input, root.to_string()))
    }
}

//! The input's header for each slice of an output folder.
//!
//! OME-XML may hold a record for every plane. Each slice gets only its own, so that writing a
//! folder does not parse all of them again for each.

use std::{borrow::Cow, collections::HashMap, io};

use super::schema::{WITHIN_Z, keeps_records, pixels_of, plane_of};
use crate::format::{
    header::Header,
    tiff::{
        metadata::{Flavour, Metadata},
        xml::Element,
    },
};
use crate::volume::{Grid, Z};

pub struct SliceHeaders {
    /// The input's header, with no `Plane` record in its XML.
    bare: Header,
    grid: Grid,
    /// The records of each of the input's slices, and their offsets in the bare XML.
    records: HashMap<usize, Vec<(usize, String)>>,
}

fn xml_of(header: &Header) -> Option<&str> {
    if let Flavour::Ome(xml) = Flavour::of(header)? { Some(xml) } else { None }
}

fn with_xml(header: &Header, xml: String) -> Header {
    let mut header = header.clone();
    Metadata::edit(&mut header.native, |own| own.flavour = Flavour::Ome(xml));
    header
}

impl SliceHeaders {
    pub fn new(input: &Header, grid: Grid) -> io::Result<Self> {
        let mut records = HashMap::<_, Vec<_>>::new();
        let Some(xml) = xml_of(input) else {
            return Ok(Self { bare: input.clone(), grid, records });
        };
        let (mut root, mut taken) = (Element::parse(xml)?, Vec::new());
        // XML cannot contain this character, so it marks where a record stood.
        let mark = Element::default().new_child("\0");
        for plane in pixels_of(&mut root).into_iter().flat_map(|pixels| pixels.all_mut("Plane")) {
            taken.push((plane_of(plane) / input.size(WITHIN_Z), plane.to_string()));
            *plane = mark.clone();
        }
        let (mut bare, mut taken) = (String::new(), taken.into_iter());
        for text in root.to_string().split(&mark.to_string()) {
            bare.push_str(text);
            if let Some((z, record)) = taken.next().filter(|_| keeps_records(input)) {
                records.entry(z).or_default().push((bare.len(), record));
            }
        }
        Ok(Self { bare: with_xml(input, bare), grid, records })
    }

    pub fn of(&self, z: usize) -> Cow<'_, Header> {
        let under = self.grid.range_under(Z, &(z..z + 1), self.bare.extent()[Z]);
        // The neighbouring planes tell which way the stage moves.
        let margin = usize::from(!self.grid.keeps(Z, self.bare.extent()));
        let planes = under.start.saturating_sub(margin)..under.end + margin;
        let mut records: Vec<_> = planes.filter_map(|z| self.records.get(&z)).flatten().collect();
        records.sort_by_key(|(place, _)| *place);
        let Some(bare) = xml_of(&self.bare).filter(|_| !records.is_empty()) else {
            return Cow::Borrowed(&self.bare);
        };
        let (mut xml, mut done) = (String::new(), 0);
        for (place, record) in records {
            xml.extend([&bare[done..*place], record]);
            done = *place;
        }
        Cow::Owned(with_xml(&self.bare, xml + &bare[done..]))
    }
}

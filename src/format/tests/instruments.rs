//! Builds small files as instruments write them. Each plane is 4x2 bytes of one value, its number.

use serde_json::{Value, json};

/// A tag's code, type, count and values.
pub type Field = (u16, u16, usize, Vec<u8>);

pub const PLANE_BYTES: usize = 8;

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn longs(code: u16, values: &[u32]) -> Field {
    (code, 4, values.len(), words(values))
}

pub fn text(code: u16, text: &str) -> Field {
    (code, 2, text.len() + 1, [text.as_bytes(), &[0]].concat())
}

/// Pixels per inch (2) or per centimetre (3).
pub fn resolution(pixels: u32, unit: u32) -> Vec<Field> {
    vec![(282, 5, 1, words(&[pixels, 1])), (283, 5, 1, words(&[pixels, 1])), longs(296, &[unit])]
}

fn plane(number: usize, is_lzw: bool) -> Vec<u8> {
    let voxels = [number as u8; PLANE_BYTES];
    let mut encoder = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
    if is_lzw { encoder.encode(&voxels).unwrap() } else { voxels.to_vec() }
}

pub struct Writer {
    pub bytes: Vec<u8>,
    /// Where the next directory's offset goes.
    link: usize,
}

impl Writer {
    pub fn new() -> Self {
        Self { bytes: b"II*\0\0\0\0\0".to_vec(), link: 4 }
    }

    fn append(&mut self, bytes: &[u8]) -> u32 {
        self.bytes.extend(bytes);
        (self.bytes.len() - bytes.len()) as u32
    }

    /// `fields` add to those of a plain page, or replace them.
    pub fn page(&mut self, number: usize, fields: &[Field]) {
        let start = self.append(&plane(number, false));
        let plain = [(256, 4), (257, 2), (258, 8), (262, 1), (273, start), (279, 8)];
        let mut fields = [fields, &plain.map(|(code, value)| longs(code, &[value]))].concat();
        fields.sort_by_key(|field| field.0);
        fields.dedup_by_key(|field| field.0);
        let mut table = (fields.len() as u16).to_le_bytes().to_vec();
        for (code, kind, count, mut values) in fields {
            if values.len() > 4 {
                values = words(&[self.append(&values)]);
            }
            values.resize(4, 0);
            table.extend(words(&[u32::from(code) | u32::from(kind) << 16, count as u32]));
            table.extend(values);
        }
        let directory = self.append(&table);
        self.bytes[self.link..][..4].copy_from_slice(&directory.to_le_bytes());
        self.link = self.append(&[0; 4]) as usize;
    }
}

/// A page for each list of tags.
pub fn pages(fields: impl IntoIterator<Item = Vec<Field>>) -> Vec<u8> {
    let mut writer = Writer::new();
    fields.into_iter().enumerate().for_each(|(number, fields)| writer.page(number, &fields));
    writer.bytes
}

#[derive(Clone, Copy)]
pub struct Lsm {
    /// Positions, time points, slices and channels.
    pub sizes: [u32; 4],
    /// How many pages are written.
    pub pages: usize,
    pub is_lzw: bool,
    pub scan_type: u32,
    /// The widths of two samples are given by their offset.
    pub is_old: bool,
}

impl Lsm {
    pub fn new(sizes @ [positions, times, slices, _]: [u32; 4]) -> Self {
        let pages = (positions * times * slices) as usize;
        Self { sizes, pages, is_lzw: false, scan_type: 6, is_old: false }
    }

    pub fn bytes(self) -> Vec<u8> {
        self.with_strips(|writer, _, data| writer.append(data))
    }

    /// `store` gets each strip with its plane's number, and returns the offset to list.
    pub fn with_strips(self, mut store: impl FnMut(&mut Writer, usize, &[u8]) -> u32) -> Vec<u8> {
        let (mut writer, [positions, times, slices, channels]) = (Writer::new(), self.sizes);
        let name = |it| [words(&[5]), format!("dye{it}\0").into_bytes()].concat();
        let names: Vec<_> = (0..channels).flat_map(name).collect();
        let names_at = 24 + 4 * channels;
        let start = words(&[names_at + names.len() as u32, channels, channels, 24, names_at, 0]);
        let colours: Vec<_> = (0..channels).map(|it| 255 << (8 * (it % 3))).collect();
        let block = writer.append(&[start, words(&colours), names].concat());
        let widths = writer.append(&[8, 0, 8, 0]);
        let mut info = words(&[0x0400_494c, 512, 4, 2, slices, channels, times, 1, 1, 1]);
        let z = if slices > 1 { 2e-6 } else { 1e-19 };
        info.extend([0.3e-6, 0.7e-6, z].into_iter().flat_map(f64::to_le_bytes));
        info.resize(512, 0);
        for (at, value) in [(88, self.scan_type), (108, block), (264, positions)] {
            info[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        info[112..120].copy_from_slice(&1.5_f64.to_le_bytes());
        for page in 0..self.pages {
            let numbers = page * channels as usize..(page + 1) * channels as usize;
            let strips: Vec<_> =
                numbers.map(|it| store(&mut writer, it, &plane(it, self.is_lzw))).collect();
            let mut fields = vec![
                longs(259, &[if self.is_lzw { 5 } else { 1 }]),
                longs(273, &strips),
                longs(277, &[channels]),
                // Compressed strips have these lengths too.
                longs(279, &vec![PLANE_BYTES as u32; strips.len()]),
                longs(284, &[2]),
                longs(317, &[if self.is_lzw { 1 } else { 2 }]),
            ];
            fields.extend(self.is_old.then(|| (258, 3, 2, words(&[widths]))));
            fields.extend((page == 0).then(|| (34412, 1, info.len(), info.clone())));
            writer.page(0, &fields);
            writer.page(255, &[longs(254, &[1]), longs(256, &[1])]);
        }
        writer.bytes
    }
}

/// A plane for each distance, 50 ms apart, with pixels of 3.5 of the unit, if there is one.
pub fn stk(distances: &[i32], unit: Option<&str>, is_lzw: bool) -> Vec<u8> {
    let mut writer = Writer::new();
    let planes: Vec<_> = (0..distances.len()).map(|it| plane(it, is_lzw)).collect();
    let offsets: Vec<_> = planes.iter().map(|it| writer.append(it)).collect();
    let lengths: Vec<_> = planes.iter().map(|it| it.len() as u32).collect();
    let listed = if is_lzw { planes.len() } else { 1 };
    let size = writer.append(&words(&[7, 2]));
    let name = unit.unwrap_or("um");
    let name = writer.append(&[words(&[name.len() as u32 + 1]), text(0, name).3].concat());
    let settings = words(&[3, unit.is_some().into(), 4, size, 5, size, 6, name]);
    let record = |(it, &z): (usize, &i32)| [z as u32, 2, 2_460_000, 50 * it as u32, 2_460_000, 0];
    let records: Vec<_> = distances.iter().enumerate().flat_map(record).collect();
    let fields = vec![
        longs(259, &[if is_lzw { 5 } else { 1 }]),
        text(270, "Exposure: 20 ms\0Exposure: 20 ms"),
        longs(273, &offsets[..listed]),
        longs(279, &lengths[..listed]),
        (33628, 4, 4, settings),
        (33629, 5, distances.len(), words(&records)),
    ];
    writer.page(255, &[fields, resolution(312, 3)].concat());
    writer.bytes
}

/// One plane as MetaXpress 3 saves it: with the settings, but no records of planes.
pub fn metamorph_plane() -> Vec<u8> {
    let mut writer = Writer::new();
    let (size, name) = (writer.append(&words(&[645, 1000])), writer.append(b"\x05\0\0\0um\0e\0"));
    writer.page(0, &[(33628, 4, 4, words(&[3, 1, 4, size, 5, size, 6, name]))]);
    writer.bytes
}

/// Slices, of which each has this wavelength.
pub fn stk_of_wavelengths(wavelengths: &[u32]) -> Vec<u8> {
    let mut writer = Writer::new();
    let planes: Vec<_> = (0..wavelengths.len()).flat_map(|it| plane(it, false)).collect();
    let (start, count) = (writer.append(&planes), wavelengths.len());
    let fractions: Vec<_> = wavelengths.iter().flat_map(|&it| [it, 1]).collect();
    let records = (33629, 5, count, words(&[1, 1, 0, 0, 0, 0].repeat(count)));
    writer.page(255, &[longs(273, &[start]), records, (33630, 5, count, words(&fractions))]);
    writer.bytes
}

pub fn metaxpress(state: &str, heights: &[f64]) -> Vec<u8> {
    metaseries(state, heights.iter().map(|&height| (height, "FITC")))
}

/// A page for each height and illumination.
pub fn metaseries<'a>(state: &str, planes: impl IntoIterator<Item = (f64, &'a str)>) -> Vec<u8> {
    pages(planes.into_iter().map(|(height, light)| {
        let properties = [
            ("spatial-calibration-state", state),
            ("spatial-calibration-x", "1.25"),
            ("spatial-calibration-y", "1.5"),
            ("spatial-calibration-units", "um"),
            ("z-position", &height.to_string()),
            ("_IllumSetting_", light),
        ];
        let all = properties.map(|(id, it)| format!(r#"<prop id="{id}" type="t" value="{it}"/>"#));
        let xml = format!("<MetaData><PlaneInfo>{}</PlaneInfo></MetaData>", all.concat());
        vec![text(270, &xml), text(305, "MetaSeries")]
    }))
}

/// `settings` are parted by commas. Those of `SI.` go into the software's name.
pub fn scanimage(root: &str, settings: &str, first_frame: usize, count: usize) -> Vec<u8> {
    let lines: String = settings.split(", ").map(|it| format!("{root}{it}\r")).collect();
    let fields = match root {
        "SI." => vec![text(305, &lines), text(270, &format!("frameNumbers = {first_frame}\n"))],
        _ => vec![text(270, &lines)],
    };
    pages((0..count).map(|page| if page == 0 { fields.clone() } else { Vec::new() }))
}

pub fn ndtiff(places: &[Value]) -> Vec<u8> {
    let (mut writer, summary) = (Writer::new(), br#"{"z-step_um": -2.5}"#);
    writer.append(
        &[&words(&[483_729, 3, 0, 2_355_492, summary.len() as u32]), &summary[..]].concat(),
    );
    for (number, place) in places.iter().enumerate() {
        let record = text(51123, &json!({"Axes": place}).to_string());
        writer.page(number, &[vec![record], resolution(20000, 3)].concat());
    }
    writer.bytes
}

/// Two channels, a thumbnail, a level of the pyramid and a label as large as a channel.
pub fn qptiff() -> Vec<u8> {
    let [full, level] = ["FullResolution", "ReducedResolution"];
    let kinds = [(full, 4), (full, 4), ("Thumbnail", 1), (level, 2), (level, 2), ("Label", 4)];
    pages(kinds.into_iter().enumerate().map(|(number, (kind, width))| {
        let root = "PerkinElmer-QPI-ImageDescription";
        let look = format!("<Name>a&amp;{number}</Name><Color>255,{number},7</Color>");
        let xml = format!("<{root}><ImageType>{kind}</ImageType>{look}</{root}>");
        let fields = vec![longs(256, &[width]), text(270, &xml), text(305, "PerkinElmer-QPI")];
        [fields, resolution(20000, 3)].concat()
    }))
}

pub const FEI_TEXT: &str =
    "[EScan]\r\nPixelWidth=1\r\n\r\n[Scan]\r\nPixelWidth=4e-009\r\nPixelHeight=5e-009\r\n";

/// One page with this tag, and a resolution that means nothing.
pub fn tagged(code: u16, content: &str) -> Vec<u8> {
    pages([[vec![text(code, content)], resolution(64, 2)].concat()])
}

/// A file of each maker, under the flavour that `info` prints.
pub fn all() -> Vec<(&'static str, Vec<u8>)> {
    let settings = "hChannels.channelSave = [1;3], hChannels.channelName = {'a' 'b' 'c'}, \
        hStackManager.numSlices = 2, hStackManager.stackZStepSize = 3, hFastZ.enable = true, \
        hFastZ.numDiscardFlybackFrames = 1, hRoiManager.scanFramePeriod = 0.25";
    let place = |it: i32| json!({"z": it / 2 - 1, "channel": (["GFP", "DAPI"][it as usize % 2])});
    vec![
        ("Zeiss LSM", Lsm { is_lzw: true, ..Lsm::new([1, 2, 2, 2]) }.bytes()),
        ("MetaMorph STK", stk(&[5; 3], Some("um"), true)),
        ("MetaXpress", metaxpress("on", &[7.0, 9.0])),
        ("ScanImage", scanimage("SI.", settings, 1, 12)),
        ("NDTiff", ndtiff(&[0, 1, 2, 3].map(place))),
        ("QPTIFF", qptiff()),
        ("FEI", tagged(34682, FEI_TEXT)),
    ]
}

//! Test volumes, and just enough NIfTI-1 to pass them in and out without trusting the product.

const HEADER_BYTES: usize = 352;
const DIM: usize = 40;
const DATATYPE: usize = 70;
const PIXDIM: usize = 76;
const VOX_OFFSET: usize = 108;
const SCL_SLOPE: usize = 112;
const SFORM_CODE: usize = 254;
const SROW_X: usize = 280;
const MAGIC: usize = 344;

/// Each type's name, NIfTI code and size.
const TYPES: [(&str, i16, usize); 7] = [
    ("u8", 2, 1),
    ("u32", 768, 4),
    ("i16", 4, 2),
    ("i32", 8, 4),
    ("f32", 16, 4),
    ("f64", 64, 8),
    ("u16", 512, 2),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub sample: &'static str,
    /// x, y, z.
    pub extent: [usize; 3],
    /// As stored, x fastest; one volume after another.
    pub values: Vec<f64>,
    /// In millimetres.
    pub spacing: [f32; 3],
    pub origin: [f32; 3],
    /// Slope and intercept.
    pub scale: [f32; 2],
}

fn type_named(name: &str) -> (&'static str, i16, usize) {
    TYPES.into_iter().find(|(known, ..)| *known == name).unwrap()
}

impl Volume {
    pub fn new(sample: &str, extent: [usize; 3], values: impl IntoIterator<Item = f64>) -> Self {
        let (sample, values) = (type_named(sample).0, values.into_iter().collect());
        Self { sample, extent, values, spacing: [1.0; 3], origin: [0.0; 3], scale: [1.0, 0.0] }
    }

    /// Seeded whole numbers from 0 to 255, or to 29999 if the type holds them.
    pub fn noise(sample: &str, extent: [usize; 3]) -> Self {
        let mut state = 1u64;
        let limit = if sample == "u8" { 256 } else { 30000 };
        let next = |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % limit) as f64
        };
        Self::new(sample, extent, (0..extent.iter().product()).map(next))
    }

    /// A row of values along `axis`, and the `--size` of a window of `width` along it.
    pub fn row(sample: &str, axis: usize, values: &[f64], width: usize) -> (Self, String) {
        let along = |length| std::array::from_fn(|other| if other == axis { length } else { 1 });
        let [x, y, z] = along(width);
        (
            Self::new(sample, along(values.len()), values.iter().copied()),
            format!("--size {x},{y},{z}"),
        )
    }

    pub fn map(&self, sample: &str, change: impl Fn(f64) -> f64) -> Self {
        let values = self.values.iter().copied().map(change).collect();
        Self { sample: type_named(sample).0, values, ..self.clone() }
    }

    /// The same voxels as `count` time points that share the slices.
    pub fn split_in_time(mut self, count: usize) -> Self {
        self.extent[2] /= count;
        self
    }

    pub fn real_values(&self) -> Vec<f64> {
        let [slope, intercept] = self.scale.map(f64::from);
        self.values.iter().map(|value| value * slope + intercept).collect()
    }

    /// NaN equals NaN here.
    #[track_caller]
    pub fn assert_near(&self, expected: &[f64], tolerance: f64, case: &str) {
        assert_eq!(self.values.len(), expected.len(), "{case}");
        for (index, (found, wanted)) in self.real_values().iter().zip(expected).enumerate() {
            let same = found == wanted || (found.is_nan() && wanted.is_nan());
            let near = (found - wanted).abs() <= tolerance;
            assert!(same || near, "{case}: voxel {index} is {found}, not {wanted}");
        }
    }

    #[track_caller]
    pub fn assert_values(&self, expected: &[f64], case: &str) {
        self.assert_near(expected, 0.0, case);
    }

    pub fn from_raw(sample: &str, extent: [usize; 3], bytes: &[u8], count: usize) -> Self {
        let decode = |bytes: &[u8]| match sample {
            "u8" => bytes[0].into(),
            "i16" => i16::from_le_bytes(bytes.try_into().unwrap()).into(),
            "u16" => u16::from_le_bytes(bytes.try_into().unwrap()).into(),
            "u32" => u32::from_le_bytes(bytes.try_into().unwrap()).into(),
            "i32" => i32::from_le_bytes(bytes.try_into().unwrap()).into(),
            "f32" => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
            _ => f64::from_le_bytes(bytes.try_into().unwrap()),
        };
        Self::new(sample, extent, bytes.chunks(type_named(sample).2).take(count).map(decode))
    }

    pub fn to_raw(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &value in &self.values {
            match self.sample {
                "f32" => bytes.extend((value as f32).to_le_bytes()),
                "f64" => bytes.extend(value.to_le_bytes()),
                integer => bytes.extend(&(value as i64).to_le_bytes()[..type_named(integer).2]),
            }
        }
        bytes
    }

    pub fn to_nifti(&self) -> Vec<u8> {
        let mut file = vec![0; HEADER_BYTES];
        let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
        let ([x, y, z], (_, code, size)) = (self.extent, type_named(self.sample));
        let times = self.values.len() / (x * y * z);
        let dim = [3 + usize::from(times > 1), x, y, z, times, 1, 1, 1];
        let ([dx, dy, dz], [ox, oy, oz]) = (self.spacing, self.origin);
        let affine = [dx, 0.0, 0.0, ox, 0.0, dy, 0.0, oy, 0.0, 0.0, dz, oz];
        put(0, &348i32.to_le_bytes());
        put(DIM, dim.map(|it| (it as i16).to_le_bytes()).as_flattened());
        put(DATATYPE, [code, 8 * size as i16].map(i16::to_le_bytes).as_flattened());
        put(PIXDIM, [1.0, dx, dy, dz, 1.0].map(f32::to_le_bytes).as_flattened());
        put(VOX_OFFSET, &(HEADER_BYTES as f32).to_le_bytes());
        put(SCL_SLOPE, self.scale.map(f32::to_le_bytes).as_flattened());
        put(SFORM_CODE, &1i16.to_le_bytes());
        put(SROW_X, affine.map(f32::to_le_bytes).as_flattened());
        put(MAGIC, b"n+1\0");
        [file, self.to_raw()].concat()
    }

    pub fn from_nifti(file: &[u8]) -> Self {
        let short = |at: usize| i16::from_le_bytes([file[at], file[at + 1]]);
        let float = |at: usize| f32::from_le_bytes(file[at..at + 4].try_into().unwrap());
        let (sample, ..) = TYPES.into_iter().find(|it| it.1 == short(DATATYPE)).unwrap();
        let extent = [1, 2, 3].map(|axis| short(DIM + 2 * axis) as usize);
        let scale = [float(SCL_SLOPE), float(SCL_SLOPE + 4)];
        Self {
            spacing: [1, 2, 3].map(|axis| float(PIXDIM + 4 * axis)),
            origin: [0, 1, 2].map(|row| float(SROW_X + 16 * row + 12)),
            scale: if scale[0].is_normal() { scale } else { [1.0, 0.0] },
            ..Self::from_raw(sample, extent, &file[float(VOX_OFFSET) as usize..], usize::MAX)
        }
    }
}

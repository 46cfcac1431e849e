//! Formats that are left to other tools: how each is recognised, and what to do about it.

use std::path::{Path, PathBuf};

use super::entry::ending::{has_ending, without_gzip};
use crate::message::{JobOption, Message, message};

/// Bytes at offsets, all of which must match.
type Signature = &'static [(usize, &'static [u8])];

pub struct Foreign {
    pub title: &'static str,
    /// The endings of its names, separated by spaces.
    endings: &'static str,
    signature: Signature,
    /// What to do with such an input, and what to write in place of such an output.
    advice: [&'static str; 2],
}

const H5PY: [&str; 2] = [
    "the Python package streams it from h5py: volfilter.run(chain, h5_dataset, out=...)",
    "the Python package streams into h5py: volfilter.run(chain, input, out=h5_dataset)",
];
const Z5PY: [&str; 2] = [
    "the Python package streams it from z5py: volfilter.run(chain, n5_dataset, out=...)",
    "write .ome.zarr",
];
const DCM2NIIX: [&str; 2] = ["convert it to NIfTI with dcm2niix", "write .nii, or TIFF slices"];
const SIMPLEITK: [&str; 2] =
    ["convert it to NIfTI with SimpleITK", "write .nii, and convert that with SimpleITK"];
const BIOFORMATS: [&str; 2] = [
    "convert it to OME-Zarr with bioformats2raw or to OME-TIFF with bfconvert, or export TIFF from \
     its maker's software",
    "write .ome.tif or .ome.zarr",
];
const SCANCO: [&str; 2] =
    ["convert it to NIfTI with ITK's itk-ioscanco, or export TIFF slices", "write .nii or .tif"];
/// `not_read` ends this advice with an option.
const VGI: [&str; 2] =
    ["give the file that it describes, with its size and type as ", "write .raw or .tif"];
/// `not_written` ends this advice with an option.
const PICTURE: [&str; 2] =
    ["convert it to TIFF, as with mogrify -format tif", "write .tif, or make a picture with "];
const ZIP: [&str; 2] = ["unzip it", "write a folder or .zarr, and zip that"];
const ZSTD: [&str; 2] = ["pipe it through zstd -dc", "write to - and pipe that through zstd"];

const fn row(
    title: &'static str,
    endings: &'static str,
    signature: Signature,
    advice: [&'static str; 2],
) -> Foreign {
    Foreign { title, endings, signature, advice }
}

/// An empty signature matches nothing.
const TABLE: &[Foreign] = &[
    row("HDF5", ".h5 .hdf5 .hdf .emd", &[(0, b"\x89HDF")], H5PY),
    row("NeXus (HDF5)", ".nxs .nx .nx5", &[], H5PY),
    row("Imaris (HDF5)", ".ims", &[], H5PY),
    row("N5", ".n5 /attributes.json", &[], Z5PY),
    row("DICOM", ".dcm .dicom .ima", &[(128, b"DICM")], DCM2NIIX),
    row("NRRD", ".nrrd .nhdr", &[(0, b"NRRD")], SIMPLEITK),
    row("MetaImage", ".mha", &[(0, b"ObjectType")], SIMPLEITK),
    row("MetaImage", ".mhd", &[(0, b"NDims")], SIMPLEITK),
    row("Zeiss CZI", ".czi", &[(0, b"ZISRAWFILE")], BIOFORMATS),
    row("Zeiss TXM", ".txm .txrm", &[], BIOFORMATS),
    row("Nikon ND2", ".nd2", &[(0, b"\xda\xce\xbe\x0a")], BIOFORMATS),
    row("Leica LIF", ".lif .lof .xlef", &[(0, b"p\0\0\0"), (8, b"*"), (13, b"<\0")], BIOFORMATS),
    row("Olympus OIB", ".oib .oif", &[], BIOFORMATS),
    row("Olympus OIR", ".oir", &[(0, b"OLYMPUSRAWFORMAT")], BIOFORMATS),
    row("OLE (such as OIB, TXM or ZVI)", ".zvi", &[(0, b"\xd0\xcf\x11\xe0")], BIOFORMATS),
    row("Gatan DM3", ".dm3", &[(0, b"\0\0\0\x03"), (8, b"\0\0\0\x01")], BIOFORMATS),
    row("Gatan DM4", ".dm4", &[(0, b"\0\0\0\x04\0\0"), (12, b"\0\0\0\x01")], BIOFORMATS),
    // It would pass for an old MRC file, but its sections run through channels and time too.
    row("DeltaVision", ".dv", &[(96, b"\xa0\xc0")], BIOFORMATS),
    row("DeltaVision", ".r3d", &[(96, b"\xc0\xa0")], BIOFORMATS),
    row("Scanco ISQ", ".isq", &[(0, b"CTDATA-HEADER")], SCANCO),
    row("VGStudio VGI", ".vgi", &[(0, b"{volume1}")], VGI),
    row("PNG", ".png", &[(0, b"\x89PNG")], PICTURE),
    row("JPEG", ".jpg .jpeg", &[(0, b"\xff\xd8\xff")], PICTURE),
    row("BMP", ".bmp", &[], PICTURE),
    row("ZIP", ".zip .ozx", &[(0, b"PK\x03\x04")], ZIP),
    row("zstd", ".zst", &[(0, b"\x28\xb5\x2f\xfd")], ZSTD),
];

impl Foreign {
    pub fn named_by(path: &Path) -> Option<&'static Self> {
        // Collecting the components drops a closing separator.
        let name = without_gzip(&path.components().collect::<PathBuf>());
        TABLE.iter().find(|it| it.endings.split(' ').any(|ending| has_ending(&name, ending)))
    }

    pub fn with_signature(start: &[u8]) -> Option<&'static Self> {
        let is_there = |&(at, mark): &(usize, &[u8])| start.get(at..at + mark.len()) == Some(mark);
        TABLE.iter().find(|it| !it.signature.is_empty() && it.signature.iter().all(is_there))
    }

    /// Pictures and archives lie beside volumes everywhere, so a search does not report them.
    pub fn holds_volumes(&self) -> bool {
        ![PICTURE, ZIP, ZSTD].contains(&self.advice)
    }

    /// `subject` leads up to the title, as "it is" does.
    pub fn not_read(&self, subject: &str) -> Message {
        let text = message!("{subject} ", self.title, ", which is not read; ", self.advice[0]);
        if self.advice == VGI { message!(text, JobOption::Raw.set_to("X,Y,Z:TYPE")) } else { text }
    }

    pub fn not_written(&self) -> Message {
        let text =
            message!("the name means ", self.title, ", which is not written; ", self.advice[1]);
        let preview = JobOption::Preview.set_to("FILE.png");
        if self.advice == PICTURE { message!(text, preview) } else { text }
    }
}

use std::{
    fs,
    sync::{Arc, Mutex},
};

use super::*;
use crate::{
    job::Options,
    volume::{extent_of, voxel_count},
};

/// Each voxel is the number of its volume. It keeps the last plan.
#[derive(Clone, Default)]
struct Numbered(Arc<Mutex<Option<ReadPlan>>>);

impl Source for Numbered {
    fn read(&mut self, volume: usize, _: &Region, into: &mut [u8]) -> Result<()> {
        into.fill(volume as u8);
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        *self.0.lock().unwrap() = Some(plan.clone());
    }
}

const EXTENT: Extent = [4, 3, 2];

fn numbered(source: &Numbered, axes: &str, depth: usize, volumes: usize) -> Input<'static> {
    let input = Input::from_source(source.clone(), [4, 3, depth], volumes, SampleType::U8);
    input.regrouped(&format!("{axes}z={depth},y,x").parse().unwrap()).unwrap()
}

fn align<'a>(own: Input<'a>, input: &Input, grid: &Grid) -> Result<(GraphInput, OpenInput<'a>)> {
    let further = open(vec![("flat".into(), own)], &Filter::default())?.remove(0);
    further.aligned(&input.opened.header, grid, &mut Vec::new())
}

fn voxels(input: &mut OpenInput, volume: usize, region: &Region) -> Vec<u8> {
    let mut found = vec![0; voxel_count(extent_of(region)) * input.header.sample.bytes()];
    input.source.read(volume, region, &mut found).unwrap();
    found
}

#[test]
fn volumes_go_with_the_channels_and_time_points_of_the_input() {
    let source = Numbered::default();
    let input = numbered(&source, "t=2,c=3,", 2, 6);
    for (axes, depth, count, expected, is_in_order) in [
        ("", 2, 1, [0; 6], false),
        ("c=3,", 2, 3, [0, 1, 2, 0, 1, 2], false),
        ("t=2,c=3,", 2, 6, [0, 1, 2, 3, 4, 5], true),
        ("t=2,c=3,", 1, 6, [0, 1, 2, 3, 4, 5], false),
        ("c=3,t=2,", 2, 6, [0, 2, 4, 1, 3, 5], true),
    ] {
        let own = numbered(&source, axes, depth, count);
        let (GraphInput { shape, .. }, mut own) = align(own, &input, &Grid::of(EXTENT)).unwrap();
        assert_eq!((shape.extent[Z], shape.has_time), (depth, count == 6));
        let region = whole(shape.extent);
        assert_eq!([0, 1, 2, 3, 4, 5].map(|it| voxels(&mut own, it, &region)[0]), expected);

        let volumes = Some(vec![1, 4]);
        let plan = ReadPlan { region, volumes, band: [4, 3], is_in_order: true, cache_bytes: 0 };
        own.source.prepare(&plan);
        let told = source.0.lock().unwrap().take().unwrap();
        let mut wanted = [1, 4].map(|it| usize::from(expected[it])).to_vec();
        wanted.dedup();
        assert_eq!((told.volumes, told.is_in_order), (Some(wanted), is_in_order), "{axes}");
    }
    for (axes, count) in [("c=2,", 2), ("t=2,", 2), ("t=3,c=2,", 6), ("t=3,c=3,", 9)] {
        let refusal = align(numbered(&source, axes, 2, count), &input, &Grid::of(EXTENT));
        let message = refusal.err().unwrap().to_string();
        assert!(message.contains("the input has 3 channels and 2 time points"), "{message}");
    }
}

/// A NIfTI file of u16 that count up from 256, with an affine that has no rotation.
fn nifti(folder: &Path, extent: Extent, steps: [f32; 3], origin: [f32; 3]) -> Input<'static> {
    let mut file = vec![0; 352];
    let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    let [x, y, z] = extent.map(|it| it as i16);
    put(0, &348_i32.to_le_bytes());
    put(40, [3, x, y, z, 1, 1, 1, 1].map(i16::to_le_bytes).as_flattened());
    put(70, [512, 16].map(i16::to_le_bytes).as_flattened());
    put(80, steps.map(|step| step.abs().to_le_bytes()).as_flattened());
    put(108, &352_f32.to_le_bytes());
    put(254, &1_i16.to_le_bytes());
    for axis in 0..3 {
        put(280 + 20 * axis, &steps[axis].to_le_bytes());
        put(292 + 16 * axis, &origin[axis].to_le_bytes());
    }
    put(344, b"n+1\0");
    file.extend((256..).take(voxel_count(extent)).flat_map(u16::to_le_bytes));
    let path = folder.join(format!("{}.nii", folder.read_dir().unwrap().count()));
    fs::write(&path, file).unwrap();
    Input::open(path, &Options::default()).unwrap()
}

#[test]
fn a_volume_is_placed_on_the_grid_of_its_stage() {
    let folder = tempfile::tempdir().unwrap();
    let nifti = |extent, steps, origin| nifti(folder.path(), extent, steps, origin);
    let input = nifti([8, 6, 4], [1.0; 3], [10.0; 3]);
    let grid = Grid::binned([8, 6, 4], [2; 3]);
    let first_row = |own| {
        let (_, mut own) = align(own, &input, &grid)?;
        let row = voxels(&mut own, 0, &[0..4, 0..1, 0..1]);
        Ok::<_, Error>(Vec::from_iter(row.as_chunks().0.iter().map(|it| u16::from_ne_bytes(*it))))
    };
    assert_eq!(first_row(nifti(EXTENT, [2.0; 3], [10.5; 3])).unwrap(), [256, 257, 258, 259]);
    let mirrored_image = nifti([4, 3, 1], [-2.0, 2.0, 4.0], [16.5, 10.5, 11.5]);
    assert_eq!(first_row(mirrored_image).unwrap(), [259, 258, 257, 256]);
    for own in [
        nifti(EXTENT, [2.0; 3], [10.0; 3]),
        nifti([4, 3, 1], [2.0; 3], [12.5, 10.5, 10.5]),
        nifti([8, 6, 4], [1.0; 3], [10.0; 3]),
    ] {
        let message = first_row(own).unwrap_err().to_string();
        assert!(message.contains("the volume flat lies on another grid"), "{message}");
    }
}

#[test]
fn an_input_of_the_caller_takes_the_place_of_a_file() {
    let mut filter = Filter::default().mask("missing.tif");
    filter.with.insert("flat".into(), "missing.tif".into());
    let own = || numbered(&Numbered::default(), "", 2, 1);
    let found = open(own().with("flat", own()).masked(own()).further, &filter).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.name)), [CHAIN_MASK, "flat"]);
    assert!(open(own().masked(own()).further, &filter).is_err());
}

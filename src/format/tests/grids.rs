//! On any grid, every voxel keeps its place in the world.

use super::{
    forge::{Forged, ome_xml},
    *,
};
use crate::{
    format::header::Position,
    volume::{Grid, LengthUnit, Spacing, X, Y, Z, whole},
};

const EXTENT: [usize; 3] = [6, 4, 4];

/// Finer and coarser, shifted alone, scaled about the first centre, beyond the input, and flat.
const GRIDS: [Grid; 5] = [
    Grid { extent: [4, 8, 5], scale: [0.5 / 0.3, 0.5, 0.75], offset: [0.0; 3] },
    Grid { extent: EXTENT, scale: [1.0; 3], offset: [0.25, -2.0, 1.0] },
    Grid { extent: EXTENT, scale: [2.0, 0.5, 3.0], offset: [-0.5, 0.25, -1.0] },
    Grid { extent: [9, 4, 7], scale: [1.0; 3], offset: [0.0; 3] },
    Grid { extent: [6, 4, 1], scale: [1.0, 1.0, 4.0], offset: [0.0; 3] },
];

fn regridded(input: &Loaded, grid: Grid) -> WriteOptions {
    WriteOptions { region: whole(grid.extent), grid, ..input.options() }
}

#[test]
fn spacing_and_origin_follow_in_every_format() {
    let (mut first, folder) = (Loaded::pattern("6,4,4:u16"), tempfile::tempdir().unwrap());
    first.header.spacing =
        Spacing { steps: [0.3, 0.4, 2.0].map(Some), unit: Some(LengthUnit::Micrometre) };
    first.header.position = Position::Origin([3.0, -4.0, 10.0]);
    // A TIFF from another format is ImageJ's, which holds an origin.
    let first = Loaded::from(first.save(folder.path().join("first.zarr")));
    let (names, mut placed) = (["tif", "ome.tif", "nii", "mrc", "zarr"], Vec::new());
    for from in names {
        let input = Loaded::from(first.save(folder.path().join(format!("in.{from}"))));
        let pairs = GRIDS.into_iter().enumerate().flat_map(|it| names.map(|to| (it, to)));
        for ((number, grid), to) in pairs {
            let name = format!("{from}_{number}.{to}");
            let mut options = regridded(&input, grid);
            options.region[Y].start = number % 2;
            let back = Loaded::from(input.save_changed(folder.path().join(&name), &options)).header;
            assert_eq!(back.extent(), options.region.clone().map(|it| it.len()), "{name}");
            let unit = back.spacing.unit.unwrap().nanometres() / 1e3;
            let origins = input.header.describe().origin.zip(back.describe().origin);
            for (axis, step) in [0.3, 0.4, 2.0].into_iter().enumerate() {
                let found = back.spacing.steps[axis].unwrap() * unit;
                assert!((found / (step * grid.scale[axis]) - 1.0).abs() < 1e-6, "{name}: {found}");
                let Some((old, new)) = origins.filter(|_| from == to) else { continue };
                let centre = grid.edge(axis, options.region[axis].start as f64 + 0.5) - 0.5;
                let moved = (new[axis] - old[axis]) * unit;
                assert!((moved - centre * step).abs() < 1e-4, "{name}: {moved} along {axis}");
                placed.push(from);
            }
            if number == 0 && unit == 1.0 {
                assert_eq!(back.spacing.steps[X], Some(0.5), "{name}");
            }
        }
    }
    placed.dedup();
    assert!(["tif", "mrc", "zarr"].iter().all(|it| placed.contains(it)), "{placed:?}");
}

#[test]
fn an_oblique_nifti_keeps_its_place() {
    let (input, folder) = (Loaded::from(fixture("scaled.nii")), tempfile::tempdir().unwrap());
    let old = input.header.describe();
    for (number, grid) in GRIDS.into_iter().enumerate() {
        let path = folder.path().join(format!("{number}.nii"));
        let new =
            Loaded::from(input.save_changed(path, &regridded(&input, grid))).header.describe();
        for (row, step) in [(X, 1.0), (Y, 2.0), (Z, 3.0)] {
            let centre = |axis| grid.edge(axis, 0.5) - 0.5;
            let moved = centre(row) * step + centre(Z) * [0.5, 0.25, 0.0][row];
            assert!((new.origin.unwrap()[row] - old.origin.unwrap()[row] - moved).abs() < 1e-5);
            let [old, new] = [&old, &new].map(|it| it.direction.unwrap()[row]);
            assert!(old.iter().zip(new).all(|(old, new)| (old - new).abs() < 1e-6));
        }
    }
}

#[test]
fn ome_planes_lie_where_the_stage_would_have_been() {
    let plane = |z| format!(r#"<Plane TheZ="{z}" PositionZ="{}"/>"#, 100 - 4 * z);
    let planes = format!("<TiffData/>{}", String::from_iter((0..4).map(plane)));
    let xml = ome_xml(r#"SizeZ="4""#, &planes);
    let input = Loaded::from(Forged::new().described(&xml).pages(4).file());
    let folder = tempfile::tempdir().unwrap();
    let grid = Grid { extent: [4, 4, 8], scale: [1.0, 1.0, 0.5], offset: [0.0; 3] };
    let save = |name| input.save_changed(folder.path().join(name), &regridded(&input, grid));
    let (stack, slices) = (fs::read(save("out.tif")).unwrap(), save("out/"));
    for (z, name) in names_in(&slices).into_iter().enumerate() {
        let record = |the_z| format!(r#"<Plane TheZ="{the_z}" PositionZ="{}"/>"#, 101 - 2 * z);
        assert!(contains(&fs::read(slices.join(name)).unwrap(), record(0)), "{z}");
        assert_eq!(contains(&stack, record(z)), z % 2 == 0, "{z}");
    }
}

#[test]
fn what_is_tied_to_slices_goes_when_they_only_shift() {
    let folder = tempfile::tempdir().unwrap();
    let save = |input: &Loaded, name| {
        let grid = Grid { offset: [0.0, 0.0, 0.5], ..Grid::of(input.header.extent()) };
        input.save_changed(folder.path().join(name), &regridded(input, grid))
    };
    let labelled = save(&Loaded::from(fixture("imagej_hyperstack.tif")), "out.tif");
    assert!(!contains(&fs::read(labelled).unwrap(), b"p\0l\0a\0n\0e\0"));
    let slices = Loaded::pattern("4,4,2:u8").save(folder.path().join("in/"));
    for name in names_in(&slices) {
        fs::rename(slices.join(&name), slices.join(name.replace("slice", "scan"))).unwrap();
    }
    assert_eq!(
        names_in(&save(&Loaded::from(slices), "out/")),
        ["slice_0000.tif", "slice_0001.tif"]
    );
}

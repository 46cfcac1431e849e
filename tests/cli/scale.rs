//! More voxels than 32 bits can count, through pipes, with spikes where an index would wrap.

use std::{
    io::{Read, Write},
    process::Stdio,
};

use crate::support::Scratch;

const SIDE: usize = 2048;
const DEPTH: usize = 1030;
/// The first voxels of spikes that lie past 2³¹ and 2³², and of one in the last planes.
const SPIKES: [usize; 3] = [
    (1 << 31) + 5 * SIDE + 9,
    (1 << 32) + 77 * SIDE + 1000,
    (DEPTH - 3) * SIDE * SIDE + 3 * SIDE + 2,
];

/// Under a median of 1 by 1 by 3, a spike that is two planes deep stays, and a thinner one goes.
fn plane(z: usize, with_thin_spikes: bool) -> Vec<u8> {
    let mut plane = vec![(z / 5) as u8; SIDE * SIDE];
    for (first, place) in SPIKES.map(|index| (index / plane.len(), index % plane.len())) {
        if z == first || z == first + 1 {
            plane[place] = 255;
        }
        if z == first && with_thin_spikes {
            plane[place + 1] = 255;
        }
    }
    plane
}

fn spikes_stay_in_place(scratch: &Scratch) {
    let mut command = scratch
        .command(&format!("median --size 1,1,3 --raw {SIDE},{SIDE},{DEPTH}:u8 --format raw - -"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let feeder =
        std::thread::spawn(move || (0..DEPTH).try_for_each(|z| input.write_all(&plane(z, true))));
    let mut filtered = vec![0; SIDE * SIDE];
    for z in 0..DEPTH {
        output.read_exact(&mut filtered).unwrap();
        let mut expected = plane(z, false);
        for index in SPIKES {
            let place = index % expected.len();
            for place in
                [place, place + 1].into_iter().filter(|_| z.abs_diff(index / (SIDE * SIDE)) <= 2)
            {
                let mut window = [z - 1, z, (z + 1).min(DEPTH - 1)].map(|z| plane(z, true)[place]);
                window.sort();
                expected[place] = window[1];
            }
        }
        assert!(filtered == expected, "plane {z}");
    }
    assert_eq!(output.read(&mut filtered).unwrap(), 0);
    feeder.join().unwrap().unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
#[ignore = "streams 4 GiB; use a release build"]
fn over_four_billion_voxels_on_the_cpu() {
    spikes_stay_in_place(&Scratch::new());
}

#[test]
#[ignore = "streams 4 GiB; use a release build"]
fn over_four_billion_voxels_on_opencl() {
    Scratch::on_opencl().inspect(spikes_stay_in_place);
}

/// A mask that is full but for one voxel in the last plane has an object of over 2³² voxels.
#[test]
#[ignore = "streams 4 GiB; use a release build"]
fn over_four_billion_voxels_in_one_object() {
    let scratch = Scratch::new();
    let words =
        format!("run 'keep --largest 1 | label' --table - --raw {SIDE},{SIDE},{DEPTH}:u8 in.raw");
    let mut file = std::fs::File::create(scratch.path("in.raw")).unwrap();
    let mut plane = vec![1; SIDE * SIDE];
    for z in 0..DEPTH {
        plane[77] = u8::from(z + 1 < DEPTH);
        file.write_all(&plane).unwrap();
    }
    let row = format!("\n0,0,1,{},", SIDE * SIDE * DEPTH - 1);
    assert!(scratch.ok(&words).stdout().contains(&row));
    scratch
        .ok(&format!("distance --crop 77:78,0:1,: --raw {SIDE},{SIDE},{DEPTH}:u8 in.raw line.nii"));
    let expected = Vec::from_iter((0..DEPTH).rev().map(|it| it as f64));
    scratch.load("line.nii").assert_values(&expected, "the distance");
}

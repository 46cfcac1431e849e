//! What each command is for, with examples. The help of a filter is in its own file.

use volfilter::internal::Group;

pub struct Help {
    pub about: &'static str,
    pub examples: &'static str,
}

/// How the commands are listed: a heading, its filters, and its other commands.
pub const SECTIONS: &[(&str, Option<Group>, &[&str])] = &[
    ("Look at a volume", None, &["info", "stats"]),
    ("Remove noise", Some(Group::Denoise), &[]),
    ("Remove a background, or find edges and spots", Some(Group::Features), &[]),
    ("Segment or rescale", Some(Group::Intensity), &[]),
    ("Grow, shrink and tidy shapes", Some(Group::Morphology), &[]),
    ("Resize or convert", Some(Group::Geometry), &["convert"]),
    ("Chain filters, or join shards", None, &["run", "merge"]),
    ("Set up", None, &["devices", "completions", "man"]),
];

pub const FILES: &str = "A file, a folder of slices (an output folder ends in /), or - for a pipe";

pub const PROGRAM: Help = Help {
    about: "Exact, fast, streaming filters for 3D TIFF, NIfTI and MRC images",
    examples: "\
Examples:
  volfilter median --size 7 in.tif out.tif
  volfilter gaussian --fwhm 4mm --out-dir smooth/ scans/*.nii.gz
  volfilter run 'outliers --threshold 500 | gaussian --sigma 1' in.tif out.tif
  volfilter median --help

Exit status: 0 done, 1 a file or data error, 2 wrong usage,
  3 a device error, 130 interrupted.
Environment: VOLFILTER_DEVICE is the default of --device;
  NO_COLOR turns colours off.",
};

pub const RUN: Help = Help {
    about: "Apply a chain of filters, without rounding between them",
    examples: "\
Examples:
  volfilter run 'outliers --size 3 --threshold 500 | gaussian --sigma 1' in.tif out.tif
  volfilter run --spec recipe.json in.tif out.tif
  volfilter run 'gaussian --sigma 1 --as fine | median --size 9 | calc fine - v' in.tif spots.tif
  volfilter run 'median | threshold --above otsu' --freeze levels.json in.tif

--as NAME names the result of a stage, for calc or a later stage's --mask NAME. `input` is the
chain's input, and `v` the result of the stage before.

A spec holds the same words, or JSON such as
  {\"version\": 1, \"stages\": [{\"filter\": \"median\", \"size\": [7, 7, 3]}]}
The file that --report writes is a spec too. A --border, --fill or --nan after the chain goes
to the stages that name none.",
};

pub const CONVERT: Help = Help {
    about: "Change the format or type of a volume, or cut a part out, without a filter",
    examples: "\
Examples:
  volfilter convert in.tif out.nii.gz
  volfilter convert --z-range 10:20 --compress deflate in.tif slices/
  volfilter convert --channel 0 --time 0:1 bold.nii.gz first.nii.gz
  volfilter convert --raw 96,80,32:u16 --voxel-size 0.3,0.3,0.6um in.raw out.tif",
};

pub const MERGE: Help = Help {
    about: "Join the parts that --shard wrote",
    examples: "\
Examples:
  volfilter median --size 7 --shard 0/2 in.tif out.tif
  volfilter median --size 7 --shard 1/2 in.tif out.tif
  volfilter merge out.tif",
};

pub const INFO: Help = Help {
    about: "Show the axes, shape, type and spacing of a volume",
    examples: "\
Examples:
  volfilter info in.tif
  volfilter info --json bold.nii.gz",
};

pub const STATS: Help = Help {
    about: "Measure the range, percentiles, Otsu's threshold and noise of each channel",
    examples: "\
Examples:
  volfilter stats --histogram histogram.png in.tif
  volfilter stats --json --mask brain.nii.gz bold.nii.gz",
};

pub const DEVICES: Help = Help {
    about: "List what --device can name",
    examples: "\
Examples:
  volfilter devices
  volfilter devices --json",
};

pub const COMPLETIONS: Help = Help {
    about: "Print a completion script for a shell",
    examples: "\
Examples:
  volfilter completions bash > ~/.local/share/bash-completion/completions/volfilter
  volfilter completions fish > ~/.config/fish/completions/volfilter.fish",
};

pub const MAN: Help = Help {
    about: "Print the manual page",
    examples: "\
Examples:
  volfilter man > ~/.local/share/man/man1/volfilter.1",
};

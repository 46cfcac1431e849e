//! Times filters on data in memory, for `benches/filters.py`. Each line of standard input is a request
//! in JSON, and each line of standard output its answer. Devices and files stay open between them.

use std::{collections::HashMap, error::Error, fs::File, io::stdin, path::PathBuf, time::Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;
use ndarray::{ArrayView3, ArrayViewMut3};
use serde::Deserialize;
use serde_json::{Value, json};
use volfilter::{
    Filter, Options, Runner, Sample, SampleType,
    internal::{self, Activity, Job, Summary},
};

#[derive(Deserialize)]
struct Request {
    words: String,
    device: String,
    threads: usize,
    extra_staging: usize,
    /// Raw files, each with its type and its shape. The output exists already.
    input: (PathBuf, SampleType, [usize; 3]),
    output: (PathBuf, SampleType, [usize; 3]),
    repeats: usize,
}

type Files = HashMap<PathBuf, MmapMut>;

/// The figures of each run.
fn measure<T: Sample, U: Sample>(
    runner: &Runner,
    request: &Request,
    files: &mut Files,
) -> Result<Vec<Value>, Box<dyn Error>> {
    let filter = request.words.parse::<Filter>()?;
    let paths = [&request.input.0, &request.output.0];
    for path in paths {
        if !files.contains_key(path) {
            let file = File::options().read(true).write(true).open(path)?;
            // SAFETY: the script that made the file never changes it again.
            files.insert(path.clone(), unsafe { MmapMut::map_mut(&file) }?);
        }
    }
    let [input, output] = files.get_disjoint_mut(paths).map(|file| file.expect("just mapped"));
    let input = ArrayView3::<T>::from_shape(request.input.2, cast_slice(input))?;
    let mut output = ArrayViewMut3::<U>::from_shape(request.output.2, cast_slice_mut(output))?;
    let job =
        internal::Request { filter, extra_staging: request.extra_staging, ..Default::default() };
    let run = |_| {
        let start = Instant::now();
        let report =
            Job::new(&job, input.view().into(), output.view_mut().into())?.run(runner, &())?;
        let call = start.elapsed().as_secs_f64();
        let (summary, facts) =
            (Summary(&report), serde_json::from_str::<Value>(&report.to_json())?);
        let methods: Vec<String> = serde_json::from_value(facts["methods"].clone())?;
        let spans = |activity| summary.spans().iter().filter(move |span| span.activity == activity);
        let busy = |activity| spans(activity).map(|span| span.end - span.start).sum::<f64>();
        let first_upload = spans(Activity::Upload).map(|span| span.start).fold(call, f64::min);
        let last_download =
            spans(Activity::Download).map(|span| span.end).fold(first_upload, f64::max);
        Ok(json!({
            "call": call,
            "kernels": busy(Activity::Kernel),
            "transfers": busy(Activity::Upload) + busy(Activity::Download),
            "read": busy(Activity::Read),
            "write": busy(Activity::Write),
            "first_to_last": last_download - first_upload,
            "method": methods.join(", "),
            "device": facts["device"],
        }))
    };
    (0..request.repeats).map(run).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() != Some("serve") {
        eprintln!("This is a part of the benchmark. Run `python3 benches filters --help`.");
        return Ok(());
    }
    let (mut runners, mut files) = (HashMap::new(), Files::new());
    for line in stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let key = (request.device.clone(), request.threads);
        if !runners.contains_key(&key) {
            let mut options = Options::default();
            (options.device, options.threads) = (key.0.parse()?, Some(key.1));
            runners.insert(key.clone(), Runner::new(&options)?);
        }
        let measure = match (request.input.1, request.output.1) {
            (SampleType::U8, SampleType::U8) => measure::<u8, u8>,
            (SampleType::U8, SampleType::F32) => measure::<u8, f32>,
            (SampleType::U8, SampleType::U32) => measure::<u8, u32>,
            (SampleType::U16, SampleType::U8) => measure::<u16, u8>,
            (SampleType::U16, SampleType::U16) => measure::<u16, u16>,
            (SampleType::U16, SampleType::F32) => measure::<u16, f32>,
            (SampleType::F32, SampleType::F32) => measure::<f32, f32>,
            types => return Err(format!("no benchmark goes from and to {types:?}").into()),
        };
        let runs = measure(&runners[&key], &request, &mut files);
        println!(
            "{}",
            runs.map_or_else(
                |error| json!({ "error": error.to_string() }),
                |runs| json!({ "runs": runs })
            )
        );
    }
    Ok(())
}

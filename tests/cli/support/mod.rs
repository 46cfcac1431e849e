//! A scratch folder in which to run the command, and the engines to run it on.

mod oracle;
mod volume;

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::OnceLock,
};

pub use oracle::{padded, sorted_windows};
use serde_json::Value;
use tempfile::TempDir;
pub use volume::Volume;
use walkdir::WalkDir;

pub const SAMPLE: &[u8] = include_bytes!("../../../testdata/sample.tif");

/// Makes two tests of each function: `name::cpu` and `name::opencl`.
macro_rules! on_each_engine {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::support::Scratch;

            #[test]
            fn cpu() {
                super::$name(&Scratch::new());
            }

            #[test]
            fn opencl() {
                Scratch::on_opencl().inspect(super::$name);
            }
        }
    )+};
}

pub fn binary() -> PathBuf {
    let named = env::var_os("VOLFILTER_TEST_BINARY");
    std::path::absolute(named.unwrap_or(env!("CARGO_BIN_EXE_volfilter").into())).unwrap()
}

/// Says past the capture of the harness that this test is skipped, unless `variable` forbids it.
pub fn skip(reason: &str, variable: &str) {
    assert!(env::var_os(variable).is_none_or(|it| it != "1"), "{reason}, and {variable}=1");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let warning = format!("\n*** SKIPPED {test}: {reason} ***\n");
    std::io::stderr().write_all(warning.as_bytes()).unwrap();
}

pub struct Scratch {
    folder: TempDir,
    device: String,
}

impl Scratch {
    /// Commands run on the CPU unless they name a device.
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), device: "cpu".into() }
    }

    pub fn on_opencl() -> Option<Self> {
        static FOUND: OnceLock<bool> = OnceLock::new();
        if !FOUND.get_or_init(|| Self::new().ok("devices").stdout().contains("opencl:0")) {
            skip("there is no OpenCL runtime", "VOLFILTER_REQUIRE_OPENCL");
            return None;
        }
        let device = env::var("VOLFILTER_TEST_DEVICE").unwrap_or("opencl".into());
        Some(Self { device, ..Self::new() })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Makes a file an hour old.
    pub fn backdate(&self, name: &str) {
        let file = std::fs::File::options().write(true).open(self.path(name)).unwrap();
        file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(3600))
            .unwrap();
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn save(&self, name: impl AsRef<Path>, volume: &Volume) {
        self.write(name, volume.to_nifti());
    }

    #[track_caller]
    pub fn load(&self, name: impl AsRef<Path>) -> Volume {
        Volume::from_nifti(&self.read(name))
    }

    #[track_caller]
    pub fn assert_same_bytes(&self, first: &str, second: &str) {
        assert!(self.read(first) == self.read(second), "{first} and {second} differ");
    }

    /// All the names in a folder, hidden ones too, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    /// The content of each file under a folder, by its path within it.
    pub fn tree(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = WalkDir::new(self.path(folder)).into_iter().map(|it| it.unwrap().into_path());
        let within = |path: &Path| path.strip_prefix(self.path(folder)).unwrap().to_owned();
        paths.filter(|it| it.is_file()).map(|it| (within(&it), self.read(&it))).collect()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env("VOLFILTER_DEVICE", &self.device);
        // PoCL's optimiser would take three quarters of the tests' time.
        for (name, value) in
            [("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable"), ("POCL_WORK_GROUP_SPECIALIZATION", "0")]
        {
            command.envs(env::var_os("VOLFILTER_TEST_OPTIMISE").is_none().then_some((name, value)));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `volfilter` with `words`, which are split as a shell would.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(binary());
        command.args(shlex::split(words).unwrap());
        command
    }

    /// A bash script that stops at its first failure, with `volfilter` on the path.
    #[cfg(unix)]
    pub fn shell(&self, script: &str) -> Command {
        let folder = binary().parent().unwrap().display().to_string();
        let mut command = self.program("bash");
        command.args(["-euo", "pipefail", "-c", script]);
        command.env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()));
        command
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> Ran {
        run(&mut self.command(words)).exits(0)
    }

    #[track_caller]
    pub fn fails(&self, words: &str, status: i32, message: &[&str]) -> Ran {
        run(&mut self.command(words)).exits(status).says(message)
    }

    /// The result of a filter command on `input`.
    #[track_caller]
    pub fn filter(&self, words: &str, input: &Volume) -> Volume {
        self.save("input.nii", input);
        self.ok(&format!("{words} --force input.nii output.nii"));
        self.load("output.nii")
    }
}

/// The pixels of a PNG, row by row.
pub struct Picture {
    pub width: usize,
    pub pixels: Vec<[u8; 3]>,
}

impl Picture {
    pub fn of(png: &[u8]) -> Self {
        let mut reader = png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let width = reader.next_frame(&mut bytes).unwrap().width as usize;
        Self { width, pixels: bytes.as_chunks().0.to_vec() }
    }
}

pub struct Ran {
    command: String,
    pub output: Output,
}

pub fn run(command: &mut Command) -> Ran {
    Ran { output: command.output().unwrap(), command: format!("{command:?}") }
}

/// Runs the command with `input` in a pipe.
pub fn feed(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // A command that refuses its input closes the pipe early.
        scope.spawn(move || pipe.write_all(input));
        Ran::of(child)
    })
}

impl Ran {
    pub fn of(child: std::process::Child) -> Self {
        Self { output: child.wait_with_output().unwrap(), command: "the command".into() }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.output.status.code(), Some(status), "{}\n{}", self.command, self.stderr());
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        let said = self.stderr();
        for part in parts {
            assert!(said.contains(part), "{} did not say {part:?}, but:\n{said}", self.command);
        }
        self
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.output.stdout).unwrap()
    }
}

//! What a person at a terminal sees.

use std::{
    fs::File,
    io::Read,
    os::fd::{FromRawFd, OwnedFd},
    process::Command,
    ptr::null_mut,
};

use crate::support::{Scratch, Volume, run};

/// The two ends of a new terminal.
fn terminal() -> (File, OwnedFd) {
    let (mut screen, mut device) = (0, 0);
    // SAFETY: the two pointers are to live integers, and the others may be null.
    let status =
        unsafe { libc::openpty(&mut screen, &mut device, null_mut(), null_mut(), null_mut()) };
    assert_eq!(status, 0);
    // SAFETY: `openpty` has just opened both, and nothing else owns them.
    unsafe { (File::from_raw_fd(screen), OwnedFd::from_raw_fd(device)) }
}

/// Runs the command with both outputs on a terminal, and returns its status and what it showed.
fn on_terminal(mut command: Command) -> (Option<i32>, String) {
    let (mut screen, device) = terminal();
    command.env("TERM", "xterm").stdout(device.try_clone().unwrap()).stderr(device);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux ends the stream of a terminal with an error.
    let _ = screen.read_to_end(&mut shown);
    (child.wait().unwrap().code(), String::from_utf8_lossy(&shown).into_owned())
}

#[test]
fn a_terminal_gets_a_bar_and_one_line_unless_quiet() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [13, 11, 7]));
    let (status, shown) = on_terminal(scratch.command("median --size 5 in.nii out.nii"));
    assert_eq!(status, Some(0));
    assert!(shown.split(" left").next().unwrap().ends_with('?'), "{shown}");
    assert!(shown.contains(" left") && shown.contains("median 5x5x5 on cpu"), "{shown}");
    assert_eq!(on_terminal(scratch.command("median -qf in.nii out.nii")), (Some(0), String::new()));
    let logged = scratch.ok("median -vf in.nii out.nii").says(&["median 3x3x3 on cpu", "slabs:"]);
    assert!(!logged.stderr().contains(['\r', '\x1b']));
}

#[test]
fn binary_data_is_never_written_to_a_terminal() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [13, 11, 7]));
    for output in ["-", "/dev/stdout"] {
        let (status, shown) = on_terminal(scratch.command(&format!("median in.nii {output}")));
        assert_eq!(status, Some(2));
        assert!(shown.contains("terminal") && !shown.contains('\0'), "{shown}");
    }
}

#[test]
fn no_color_turns_colours_off() {
    let scratch = Scratch::new();
    for words in ["median absent.nii out.nii", "median --szie 3", "--help"] {
        for no_color in ["", "1"] {
            let mut command = scratch.command(words);
            command.env("NO_COLOR", no_color);
            assert_eq!(on_terminal(command).1.contains('\x1b'), no_color.is_empty(), "{words}");
        }
    }
}

#[test]
fn control_characters_in_names_stay_text() {
    let scratch = Scratch::new();
    let name = "a\x1b]0;title\x07\u{9b}\n<&>.nii";
    scratch.save(name, &Volume::noise("u8", [5, 4, 3]));
    for (words, status) in [
        ("info", 0),
        ("stats --csv", 0),
        ("stats absent.nii", 1),
        ("median --szie", 2),
        ("min -v --report r.json --out-dir out", 0),
        ("min --out-dir out", 1),
        ("min --dry-run --out-dir other", 0),
        ("min a b --border", 2),
        ("run", 2),
    ] {
        let ran = run(scratch.command(words).arg(name)).exits(status);
        let shown = ran.stdout() + &ran.stderr();
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}']), "{words}: {shown:?}");
    }
    assert_eq!(scratch.json("r.json")["files"][0]["input"], name);
    assert!(!String::from_utf8(scratch.read("r.json")).unwrap().contains(['\x1b', '\u{9b}']));
}

/// Only then does a shell leave the loop that the command is in.
#[cfg(target_os = "linux")]
#[test]
fn the_command_dies_of_ctrl_c_after_cleaning_up() {
    use std::{
        io::Write,
        os::unix::process::{CommandExt, ExitStatusExt},
        process::Stdio,
    };

    let (scratch, (mut keyboard, device)) = (Scratch::new(), terminal());
    let mut command = scratch.command("median -q --raw 8,8,8:u8 - out.nii");
    // SAFETY: both calls are safe between fork and exec. They make standard error the child's
    // terminal.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            libc::ioctl(libc::STDERR_FILENO, libc::TIOCSCTTY, 0);
            Ok(())
        })
    };
    let mut child = command.stdin(Stdio::piped()).stderr(device).spawn().unwrap();
    let _open_input = child.stdin.take();
    while scratch.names("").is_empty() {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::yield_now();
    }
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    assert!(scratch.names("").is_empty());
}

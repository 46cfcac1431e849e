//! Gives a new file or folder the owner, mode and access list of the one that it replaces.

use std::{fs::File, io, path::Path};

/// Gives `new` the rights of `older`, if that exists. Where they cannot be copied exactly, nobody
/// gets a right to `new` that they lack to `older`.
#[cfg(unix)]
pub fn inherit(new: &File, older: &Path) -> io::Result<()> {
    use std::{
        fs::Permissions,
        os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    };

    let Ok(found) = older.metadata() else { return Ok(()) };
    // Only root may give a file away, and only a member may choose its group.
    let _ = fchown(new, Some(found.uid()), Some(found.gid()))
        .or_else(|_| fchown(new, None, Some(found.gid())));
    let own = new.metadata()?;
    let mut mode = match (own.is_dir(), found.is_dir()) {
        (true, true) => found.mode() & 0o7777,
        // Whoever could read the file may enter the folder.
        (true, false) => found.mode() & 0o666 | (found.mode() & 0o444) >> 2,
        (false, true) => found.mode() & 0o666,
        (false, false) => found.mode() & 0o777,
    };
    let has_same_group = own.gid() == found.gid();
    match copy_access_lists(new, older) {
        Ok(_) if has_same_group => {}
        // The group has changed, so it and everybody else get only the rights that both had before.
        Ok(false) => mode = (mode & !0o077) | (((mode >> 3) & mode & 0o7) * 0o011),
        Ok(true) | Err(_) => mode &= !0o077,
    }
    match new.metadata()?.mode() & 0o7777 == mode {
        true => Ok(()),
        false => new.set_permissions(Permissions::from_mode(mode)),
    }
}

#[cfg(not(unix))]
pub fn inherit(_new: &File, _older: &Path) -> io::Result<()> {
    Ok(())
}

/// Like [`inherit`], for a file or folder that is not open.
pub fn inherit_at(new: &Path, older: &Path) -> io::Result<()> {
    if cfg!(unix) { inherit(&File::open(new)?, older) } else { Ok(()) }
}

/// Copies the access lists, and returns whether `older` has one that grants more than its mode
/// shows.
#[cfg(target_os = "linux")]
fn copy_access_lists(new: &File, older: &Path) -> io::Result<bool> {
    use rustix::{
        fs::{XattrFlags, fremovexattr, fsetxattr, getxattr},
        io::Errno,
    };

    const ACCESS: &str = "system.posix_acl_access";
    let (mut list, mut has_list) = (vec![0; 1 << 16], false);
    for name in [ACCESS, "system.posix_acl_default", "system.nfs4_acl"] {
        match getxattr(older, name, &mut list[..]) {
            Ok(length) if name == ACCESS => {
                fsetxattr(new, name, &list[..length], XattrFlags::empty())?;
                has_list = true;
            }
            Ok(length) if new.metadata()?.is_dir() || !older.is_dir() => {
                fsetxattr(new, name, &list[..length], XattrFlags::empty())?;
            }
            // `older` has no such list, but the new file may have inherited one from its folder.
            Err(Errno::NODATA) => match fremovexattr(new, name) {
                Err(cause) if name == ACCESS && cause != Errno::NODATA => return Err(cause.into()),
                _ => {}
            },
            Ok(_) | Err(Errno::NOTSUP) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(has_list)
}

/// Copies the access list. It returns false, since on macOS the list does not depend on the mode or
/// the group.
#[cfg(target_os = "macos")]
fn copy_access_lists(new: &File, older: &Path) -> io::Result<bool> {
    use std::os::fd::AsRawFd;

    let older = File::open(older)?;
    let (from, to) = (older.as_raw_fd(), new.as_raw_fd());
    // SAFETY: both descriptors are open, and the state may be null.
    let status = unsafe { libc::fcopyfile(from, to, std::ptr::null_mut(), libc::COPYFILE_ACL) };
    match io::Error::last_os_error() {
        cause if status != 0 && cause.raw_os_error() != Some(libc::ENOTSUP) => Err(cause),
        _ => Ok(false),
    }
}

#[cfg(all(unix, not(any(target_os = "linux", target_os = "macos"))))]
fn copy_access_lists(_new: &File, _older: &Path) -> io::Result<bool> {
    Ok(false)
}

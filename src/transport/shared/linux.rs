//! The system calls behind memory that processes share.
//!
//! An arena is an anonymous file. It has no name in any file system, so nothing is left after
//! any kind of exit, and only processes that may inspect its owner can open it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{FallocateFlags, MemfdFlags, Mode};
use rustix::process::{Resource, getrlimit};

fn file_name(nonce: u64) -> String {
    format!("ndhalo-{nonce:016x}")
}

/// A new arena file, and the descriptor by which peers find it.
pub(super) fn create(nonce: u64) -> io::Result<(File, u32)> {
    let file = rustix::fs::memfd_create(file_name(nonce), MemfdFlags::CLOEXEC)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    let descriptor = file.as_raw_fd() as u32;
    Ok((file.into(), descriptor))
}

pub(super) fn open(process: u32, descriptor: u32, nonce: u64) -> io::Result<File> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    // In another PID namespace the same numbers name a stranger's file.
    if !std::fs::read_link(&path)?.to_string_lossy().contains(&file_name(nonce)) {
        return Err(io::ErrorKind::NotFound.into());
    }
    File::options().read(true).write(true).open(path)
}

/// Gives a range its pages now: running out later would be a `SIGBUS`.
pub(super) fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    // Growing past `ulimit -f` would be a `SIGXFSZ`.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| offset + len > limit) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let allocate = || rustix::fs::fallocate(file, FallocateFlags::empty(), offset, len);
    Ok(rustix::io::retry_on_intr(allocate)?)
}

pub(super) fn free(file: &File, offset: u64, len: u64) {
    // If this fails the pages go when the file does.
    let _ = rustix::fs::fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        offset,
        len,
    );
}

pub(super) fn page_size() -> usize {
    rustix::param::page_size()
}

/// Copies from `address` in another process.
///
/// # Safety
///
/// `into` is valid for writes.
pub(super) unsafe fn read_process(process: u32, address: usize, into: *mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < into.len() {
        let iov_len = into.len() - done;
        let local = libc::iovec { iov_base: into.cast::<u8>().wrapping_add(done).cast(), iov_len };
        let remote = libc::iovec { iov_base: (address + done) as *mut _, iov_len };
        // SAFETY: `local` is the rest of `into`; the kernel checks `remote`.
        match unsafe { libc::process_vm_readv(process as libc::pid_t, &local, 1, &remote, 1, 0) } {
            read @ 1.. => done += read as usize,
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}

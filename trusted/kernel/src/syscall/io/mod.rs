//! System calls on open files.

mod copy;
mod descriptors;
mod transfer;

use copy::*;
pub(super) use descriptors::require_free_descriptor;
use descriptors::*;
use transfer::*;
pub(super) use transfer::{sync_if_asked, with_flags};

use super::syscall_table;

syscall_table! {
    __NR_read => full(sys_read),
    __NR_write => full(sys_write),
    __NR_pread64 => full(sys_pread64),
    __NR_pwrite64 => full(sys_pwrite64),
    __NR_readv => full(sys_readv),
    __NR_writev => full(sys_writev),
    __NR_preadv => full(sys_preadv),
    __NR_pwritev => full(sys_pwritev),
    __NR_preadv2 => partial(sys_preadv2, "RWF_NOWAIT does not stop a regular file from waiting for the disk."),
    __NR_pwritev2 => partial(sys_pwritev2, "RWF_NOWAIT does not stop a regular file from waiting for the disk."),
    __NR_lseek => full(sys_lseek),
    __NR_fsync => full(sys_fsync),
    __NR_fdatasync => full(sys_fdatasync),
    __NR_sync_file_range => partial(sys_sync_file_range, "A call that waits writes the whole file; others start nothing."),
    __NR_fadvise64 => partial(sys_fadvise64, "The advice is checked and not acted on."),
    __NR_readahead => partial(sys_readahead, "The request is checked and not acted on."),

    __NR_close => full(sys_close),
    __NR_close_range => full(sys_close_range),
    __NR_dup => full(sys_dup),
    __NR_dup2 => full(sys_dup2),
    __NR_dup3 => full(sys_dup3),
    __NR_fcntl => partial(sys_fcntl, "Leases and F_NOTIFY see only the application. O_ASYNC sends no signals for the host's streams."),
    __NR_ioctl => partial(sys_ioctl, "Only the general requests and those of terminals."),
    __NR_pipe => full(sys_pipe),
    __NR_pipe2 => full(sys_pipe2),
    __NR_eventfd => full(sys_eventfd),
    __NR_eventfd2 => full(sys_eventfd2),

    __NR_sendfile => full(sys_sendfile),
    __NR_copy_file_range => full(sys_copy_file_range),
    __NR_splice => full(sys_splice),
    __NR_tee => full(sys_tee),
    __NR_vmsplice => partial(sys_vmsplice, "The bytes are copied, so later changes to the pages do not reach the pipe."),
}

//! `read`, `write` and the copying calls on pipes, terminals, eventfds and files.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Read, Seek, Write, pipe};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use crate::fds::eventfd;
use crate::oracle::*;

pub fn read(file: &impl AsRawFd, len: usize) -> ((i64, i32), Vec<u8>) {
    receiving(len, |to| unsafe { libc::read(file.as_raw_fd(), to, len) })
}

/// The two ends of a terminal: the emulator's, and the program's.
fn terminal() -> (File, File) {
    let mut emulator = 0;
    let mut program = 0;
    unsafe {
        assert_eq!(libc::openpty(&mut emulator, &mut program, null_mut(), null(), null()), 0);
        (File::from_raw_fd(emulator), File::from_raw_fd(program))
    }
}

pub fn named_pipe() -> (File, File) {
    let directory = directory_in_memory();
    let path = directory.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let reader = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    assert_eq!(unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, 0) }, 0);
    (reader, OpenOptions::new().write(true).open(&path).unwrap())
}

/// In memory, so that making it never holds a thread.
fn file_of(bytes: &[u8]) -> File {
    let mut file = File::from(rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

pub fn splice(from: &impl AsRawFd, to: &impl AsRawFd, len: usize) -> (i64, i32) {
    outcome(|| unsafe { libc::splice(from.as_raw_fd(), null_mut(), to.as_raw_fd(), null_mut(), len, 0) })
}

unsafe extern "C" {
    fn __read_chk(fd: i32, to: *mut libc::c_void, len: usize, room: usize) -> isize;
    fn __recv_chk(fd: i32, to: *mut libc::c_void, len: usize, room: usize, flags: i32) -> isize;
    fn __poll_chk(entries: *mut libc::pollfd, count: libc::nfds_t, timeout: i32, room: usize) -> i32;
}

scenarios! {
    parks fn a_pipe_gives_data_and_then_the_end() {
        let (reader, mut writer) = pipe().unwrap();
        let _ = later(move || {
            writer.write_all(b"hello").unwrap();
            later(|| drop(writer))
        });
        (read(&reader, 2), read(&reader, 64), read(&reader, 64), flags(&reader))
    }

    parks fn a_large_write_to_a_pipe_goes_in_whole() {
        let (reader, mut writer) = pipe().unwrap();
        let bytes = big();
        let reader = later(|| yields(reader, big()));
        let parts = [&bytes[..70_000], &bytes[70_000..]].map(IoSlice::new);
        (code(writer.write_vectored(&parts)), flags(&writer), drop(writer), reader())
    }

    #[needs = "a named pipe"]
    parks fn a_named_pipe_waits_in_both_directions() {
        let (reader, mut writer) = named_pipe();
        let reader = beside(move || (read(&reader, 1), later(|| yields(reader, &big()[1..]))()));
        later(move || (code(writer.write(big())), drop(writer), reader()))()
    }

    #[needs = "a named pipe"]
    agrees fn a_named_pipe_with_no_writer_yet_reads_as_ended() {
        let (reader, writer) = named_pipe();
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        drop(writer);
        let again = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
        (outcome(|| unsafe { libc::fcntl(again.as_raw_fd(), libc::F_SETFL, 0) }), read(&again, 1), read(&again, 1))
    }

    parks fn losing_the_reader_cuts_a_write_short_and_fails_the_next() {
        let (reader, mut writer) = pipe().unwrap();
        let _ = later(move || read(&reader, 1));
        (code(writer.write(big())), code(writer.write(b"x")))
    }

    parks fn small_writes_to_a_full_pipe_stay_in_one_piece() {
        let (reader, writer) = pipe().unwrap();
        let write_own_letter = |letter| {
            let mut writer = writer.try_clone().unwrap();
            beside(move || (0..20).all(|_| writer.write(&[letter; 3000]).unwrap() == 3000))
        };
        let writers = [b'a', b'b', b'c'].map(write_own_letter);
        drop(writer);
        let bytes = later(|| drain(reader))();
        (writers.map(|writer| writer()), bytes.len(), bytes.chunks(3000).all(|piece| piece == [piece[0]; 3000]))
    }

    parks fn an_eventfd_waits_to_be_read_and_refuses_a_small_buffer() {
        let counter = File::from(eventfd());
        let mut same = counter.try_clone().unwrap();
        let writer = later(move || code(same.write(&7u64.to_ne_bytes())));
        (read(&counter, 4), read(&counter, 8), writer())
    }

    #[needs = "a terminal"]
    parks fn a_terminal_gives_lines_and_stays_blocking() {
        let (mut emulator, mut program) = terminal();
        let typist = later(move || {
            emulator.write_all(b"one\ntwo\n").unwrap();
            emulator
        });
        let lines = (read(&program, 64), read(&program, 64));
        let mut emulator = typist();
        let mut shown = [0; 15];
        let printer = later(move || (code(program.write(b"out\n")), flags(&program)));
        emulator.read_exact(&mut shown).unwrap();
        (lines, shown, printer(), flags(&emulator))
    }

    #[needs = "a terminal"]
    agrees fn a_raw_terminal_keeps_its_own_timer() {
        let (_emulator, program) = terminal();
        [0, 1].map(|tenths| unsafe {
            let mut settings = std::mem::zeroed();
            libc::tcgetattr(program.as_raw_fd(), &mut settings);
            libc::cfmakeraw(&mut settings);
            (settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]) = (0, tenths);
            (libc::tcsetattr(program.as_raw_fd(), libc::TCSANOW, &settings), read(&program, 8))
        })
    }

    #[needs = "a child"]
    agrees fn a_child_inherits_a_pipe_and_a_terminal_in_blocking_mode() {
        let (reader, mut writer) = pipe().unwrap();
        let (mut emulator, program) = terminal();
        [File::from(std::os::fd::OwnedFd::from(reader)), program].map(|file| {
            let same = file.try_clone().unwrap();
            let waiting = beside(move || read(&same, 2));
            let shown = later(|| Command::new("grep").args(["flags", "/proc/self/fdinfo/0"]).stdin(file).output())();
            writer.write_all(b"a\n").or_else(|_| emulator.write_all(b"a\n")).unwrap();
            (shown.unwrap().stdout, waiting())
        })
    }

    agrees fn the_wrong_end_and_bad_arguments_fail_at_once() {
        let pipe = pipe().unwrap();
        // A simulation has only the one kind.
        let named = (!gosched::is_simulated()).then(named_pipe);
        let plain = [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()];
        let other = named.as_ref().map_or(plain, |named| [named.0.as_raw_fd(), named.1.as_raw_fd()]);
        let ends = [plain[0], plain[1], other[0], other[1]];
        let write = |fd, from: *const u8, len| outcome(|| unsafe { libc::write(fd, from.cast(), len) });
        let reads = [ends[1], ends[3], -1, 9999].map(|fd| read(&fd, 1));
        let writes = [ends[0], ends[2], -1, 9999].map(|fd| write(fd, b"x".as_ptr(), 1));
        let empty = libc::iovec { iov_base: null_mut(), iov_len: 0 };
        let vectors = [(null(), 1), (&raw const empty, 1), (&raw const empty, 0), (&raw const empty, -1), (&raw const empty, 2000)];
        let vectored = vectors.map(|(list, count)| outcome(|| unsafe { libc::readv(ends[0], list, count) }));
        (reads, writes, vectored, write(ends[1], null(), 1), read(&ends[0], 0), read(&File::open("/").unwrap(), 1))
    }

    #[needs = "devices"]
    agrees fn files_and_devices_are_read_and_written_in_full() {
        let mut file = tempfile::tempfile().unwrap();
        let written = (code(file.write(big())), code(file.sync_all()), code(file.rewind()));
        // Leaves only the start in the page cache, where a read that does not wait would stop.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), BIG as i64 / 2, 0, libc::POSIX_FADV_DONTNEED) };
        let (result, bytes) = read(&file, 2 * BIG);
        let devices = ["/dev/zero", "/dev/null", "/dev/urandom"].map(|path| read(&File::open(path).unwrap(), BIG).0);
        (written, result, bytes == big(), read(&file, 1), devices, code(std::fs::read("/proc/version")))
    }

    parks fn sendfile_sends_the_whole_file_to_a_slow_reader() {
        static FILE: LazyLock<File> = LazyLock::new(|| file_of(big()));
        let (near, far) = narrow_tcp_pair();
        let mut offset = 5;
        let reader = later(|| yields(far, &big()[5..]));
        let sent = outcome(|| unsafe { libc::sendfile(near.as_raw_fd(), FILE.as_raw_fd(), &mut offset, 2 * BIG) });
        (sent, offset, flags(&near), drop(near), reader())
    }

    parks fn splice_waits_for_a_socket_and_for_a_pipe() {
        let (mut near, far) = tcp_pair();
        let (reader, writer) = pipe().unwrap();
        let (out, back) = UnixStream::pair().unwrap();
        let onward = beside(move || (splice(&reader, &out, 100), splice(&reader, &out, 100)));
        let _ = later(move || near.write_all(b"hello"));
        (splice(&far, &writer, 100), splice(&far, &writer, 100), drop(writer), onward(), drain(back))
    }

    parks fn splice_honours_a_timeout_and_refuses_what_it_cannot_do() {
        let (_near, far) = tcp_pair();
        let (reader, writer) = pipe().unwrap();
        let file = file_of(b"x");
        far.set_read_timeout(Some(crate::support::ms(20))).unwrap();
        let refused = [splice(&far, &file, 1), splice(&reader, &writer, 1), splice(&writer, &far, 1), splice(&reader, &far, 0)];
        (splice(&far, &writer, 1), refused)
    }

    parks fn copy_moves_every_byte_through_pipes_and_sockets() {
        let (mut first_out, mut first_in) = pipe().unwrap();
        let (mut second_out, mut second_in) = pipe().unwrap();
        let (mut near, mut far) = narrow_tcp_pair();
        let (mut third_out, mut third_in) = pipe().unwrap();
        let stages = [
            beside(move || code(io::copy(&mut file_of(big()), &mut first_in))),
            beside(move || code(io::copy(&mut first_out, &mut second_in))),
            beside(move || code(io::copy(&mut second_out, &mut near))),
            beside(move || code(io::copy(&mut far, &mut third_in))),
        ];
        (later(move || yields(&mut third_out, big()))(), stages.map(|stage| stage()))
    }

    parks fn the_fortified_forms_wait_too() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let _ = beside(move || {
            for n in 0..3 {
                pause();
                near.write_all(&[n]).unwrap();
            }
        });
        let mut entry = libc::pollfd { fd: far.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        (
            receiving(1, |to| unsafe { __read_chk(entry.fd, to, 1, 1) }),
            receiving(1, |to| unsafe { __recv_chk(entry.fd, to, 1, 1, 0) }),
            outcome(|| unsafe { __poll_chk(&mut entry, 1, -1, 8) }),
        )
    }
}

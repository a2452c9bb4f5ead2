//! The pthread functions, given a thread's handle.

use std::ffi::{CStr, c_int};
use std::os::unix::thread::JoinHandleExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread::{self, Builder};

use crate::support::eventually;
use crate::{adopted, as_on_real_threads};

fn name_of(thread: libc::pthread_t) -> String {
    let mut name = [0; 16];
    assert_eq!(unsafe { libc::pthread_getname_np(thread, name.as_mut_ptr(), name.len()) }, 0);
    unsafe { CStr::from_ptr(name.as_ptr()) }.to_str().unwrap().to_owned()
}

#[test]
fn another_thread_can_ask_about_one() {
    as_on_real_threads(|| unsafe {
        let (tell, told) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let builder = Builder::new().name("a name that the kernel cuts".into()).stack_size(4 << 20);
        let body = move || {
            tell.send((libc::pthread_self(), (&raw const tell).addr())).unwrap();
            released.recv().unwrap_err();
            thread::spawn(|| name_of(libc::pthread_self())).join().unwrap()
        };
        let thread = builder.spawn(body).unwrap();
        let (handle, on_stack) = told.recv().unwrap();
        assert_eq!(handle, thread.as_pthread_t());
        assert_eq!(name_of(handle), "a name that the");
        assert_eq!(libc::pthread_setname_np(handle, c"a name that is too long".as_ptr()), libc::ERANGE);
        assert_eq!(libc::pthread_setname_np(handle, c"renamed".as_ptr()), 0);

        let mut attributes = std::mem::zeroed();
        let mut start = null_mut();
        let mut bytes = 0;
        assert_eq!(libc::pthread_getattr_np(handle, &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
        assert!(bytes >= 4 << 20 && (start.addr()..start.addr() + bytes).contains(&on_stack));

        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::pthread_getaffinity_np(handle, size_of_val(&cpus), &mut cpus), 0);
        assert!(libc::CPU_COUNT(&cpus) > 0);
        assert_eq!(libc::pthread_getschedparam(handle, &mut 0, &mut std::mem::zeroed()), 0);
        assert_eq!(libc::pthread_getcpuclockid(handle, &mut 0), 0);
        assert_eq!(libc::pthread_kill(handle, 0), 0);
        drop(release);
        assert_eq!(thread.join().unwrap(), "renamed");
    });
}

#[test]
fn a_thread_finds_its_own_stack_from_its_first_call() {
    as_on_real_threads(|| {
        let ask = || unsafe {
            let mut alternate: libc::stack_t = std::mem::zeroed();
            assert_eq!(libc::sigaltstack(std::ptr::null(), &mut alternate), 0);
            assert_ne!(alternate.ss_size, 0);
            libc::pthread_getattr_np(libc::pthread_self(), &mut std::mem::zeroed())
        };
        assert_eq!(thread::spawn(ask).join().unwrap(), 0);
    });
}

#[test]
fn joins_can_time_out() {
    as_on_real_threads(|| unsafe {
        let (release, released) = mpsc::channel::<()>();
        let handle = thread::spawn(move || released.recv()).into_pthread_t();
        let join_within = |milliseconds: i64| {
            let mut time: libc::timespec = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_REALTIME, &mut time);
            let nanoseconds = time.tv_nsec + milliseconds * 1_000_000;
            time.tv_sec += nanoseconds / 1_000_000_000;
            time.tv_nsec = nanoseconds % 1_000_000_000;
            libc::pthread_timedjoin_np(handle, null_mut(), &time)
        };
        assert_eq!(libc::pthread_tryjoin_np(handle, null_mut()), libc::EBUSY);
        assert_eq!(join_within(5), libc::ETIMEDOUT);
        drop(release);
        assert_eq!(join_within(60_000), 0);
        let join_itself = || libc::pthread_join(libc::pthread_self(), null_mut());
        let thread = thread::spawn(join_itself);
        eventually(|| thread.is_finished());
        assert_eq!(thread.join().unwrap(), libc::EDEADLK);
    });
}

#[test]
fn a_signal_for_a_thread_is_handled() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }
    as_on_real_threads(|| unsafe {
        libc::signal(libc::SIGUSR1, count as *const () as usize);
        HANDLED.store(0, SeqCst);
        let thread = thread::spawn(|| eventually(|| HANDLED.load(SeqCst) == 1));
        assert_eq!(libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1), 0);
        thread.join().unwrap();
    });
}

#[test]
fn only_the_thread_itself_can_set_its_affinity() {
    adopted(|| unsafe {
        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        let set = move |thread| libc::pthread_setaffinity_np(thread, size_of_val(&cpus), &cpus);
        let thread = thread::spawn(move || (set(libc::pthread_self()), thread::available_parallelism().unwrap().get()));
        assert_eq!(set(thread.as_pthread_t()), libc::ENOTSUP);
        assert_eq!(thread.join().unwrap(), (0, 1));
    });
}

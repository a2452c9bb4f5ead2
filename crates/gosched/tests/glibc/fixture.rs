//! Shared libraries, compiled from `fixtures/` when a test first needs them.

use std::ffi::{CStr, CString, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// They name no version of libc, so that they load under any.
pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/glibc/fixtures").join(name);
    let (variable, usual) = if name.ends_with(".c") { ("CC", "cc") } else { ("CXX", "c++") };
    let program = std::env::var(format!("TARGET_{variable}")).unwrap_or(usual.into());
    let mut hasher = DefaultHasher::new();
    (std::fs::read(&source).unwrap(), &program, flags).hash(&mut hasher);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = directory.join(format!("{name}-{:x}.so", hasher.finish()));
    if !library.exists() {
        let draft = tempfile::tempdir_in(directory).unwrap();
        let draft = draft.path().join("library");
        let mut compiler = Command::new(program);
        compiler.args(["-O1", "-shared", "-fPIC", "-nodefaultlibs", "-o"]).arg(&draft).arg(source).args(flags);
        assert!(compiler.status().unwrap().success(), "{compiler:?} failed");
        std::fs::rename(draft, &library).unwrap();
    }
    library
}

pub struct Library(*mut c_void);

unsafe impl Sync for Library {}

impl Library {
    pub fn open(path: &Path) -> Library {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
        Library(handle)
    }

    pub fn load(name: &str, flags: &[&str]) -> Library {
        Library::open(&compile(name, flags))
    }

    /// `F` must be its function pointer type.
    pub fn function<F: Copy>(&self, name: &CStr) -> F {
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        assert!(!address.is_null(), "no {name:?}");
        unsafe { std::mem::transmute_copy(&address) }
    }

    pub fn close(self) {
        assert_eq!(unsafe { libc::dlclose(self.0) }, 0);
    }
}

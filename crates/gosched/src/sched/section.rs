//! The boundary between user code and the runtime.

/// Proof that the caller is inside the runtime.
pub(crate) struct Section(std::marker::PhantomData<*const ()>);

impl Section {
    #[inline]
    pub(crate) fn enter() -> Section {
        Section(std::marker::PhantomData)
    }

    /// Leaves the runtime to run user code, and comes back. The caller holds no lock and has published no waiter.
    pub(crate) fn outside<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    /// A uniform number in `0..bound`.
    pub(crate) fn random(&self, bound: u32) -> u32 {
        fastrand::u32(..bound)
    }
}

impl Drop for Section {
    fn drop(&mut self) {}
}

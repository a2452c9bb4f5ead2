//! A context's values: a list that children share with their parent.

#![forbid(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use crate::contain::discard;

#[derive(Clone, Default)]
pub(super) struct Values(Option<Arc<Entry>>);

struct Entry {
    value: Box<dyn Any + Send + Sync>,
    older: Values,
}

impl Values {
    pub(super) const NONE: Values = Values(None);

    pub(super) fn with<T: Any + Send + Sync>(&self, value: T) -> Values {
        Values(Some(Arc::new(Entry { value: Box::new(value), older: self.clone() })))
    }

    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        std::iter::successors(self.0.as_deref(), |entry| entry.older.0.as_deref())
            .find_map(|entry| entry.value.downcast_ref())
    }
}

/// A loop, because recursion would overflow the stack on a long list.
impl Drop for Values {
    #[inline]
    fn drop(&mut self) {
        while let Some(mut entry) = self.0.take().and_then(Arc::into_inner) {
            self.0 = entry.older.0.take();
            discard(entry.value);
        }
    }
}

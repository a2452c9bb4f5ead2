//! The slots in which goroutines run. The layer below builds them, and this folder hands them out and takes them back.
//!
//! | File | Job |
//! |---|---|
//! | `cache`, `pool` | Free slots: a few on each P, the rest shared, and those that stay unused retired |
//! | `fresh` | Slots that serve one goroutine, as an adopted thread needs |
//! | `trim` | Giving back the pages below suspended stacks |
//! | `pace` | Keeping retirement and trimming to a share of the time |
//! | `id_shortage` | Slots that must not be reused |
//! | `overflow` | Explaining a stack overflow |

pub(super) mod cache;
pub(crate) mod fresh;
pub(crate) mod id_shortage;
pub(crate) mod overflow;
pub(super) mod pace;
pub(crate) mod pool;
pub(super) mod trim;

//! The hooks' one seam for the feature `sim`.

#[cfg(feature = "sim")]
pub(crate) mod parking_lot;
#[cfg(feature = "sim")]
mod seam;

#[cfg(feature = "sim")]
pub(crate) use seam::*;

//! The user's manual. Start with the [`tutorial`].
//!
//! The pages on performance, on the scheduler's design and on why `go` is safe are in the repository's `docs` folder.

// Each page here is a symbolic link into `docs/`, so that Cargo packages it.
//
// A page refers to another by a label, as in `[Limits][limits#stacks]`, and defines that label at its end as a link to
// the file, for a Git host. `links.md` defines the same labels for rustdoc. It is included first, and in Markdown the
// first definition wins. So add a new label in both places. Doctests leave `links.md` out, so that they are named
// after the page and line that they come from.

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("tutorial.md")]
pub mod tutorial {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("from-go.md")]
pub mod from_go {}

// Its samples need `gosched-http` and axum, so `examples/web_service` runs them instead.
#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[cfg_attr(not(doctest), doc = include_str!("services.md"))]
pub mod services {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("compatibility.md")]
pub mod compatibility {}

// Its samples need the feature `sim`, so `gosched-sim-tests` runs those instead.
#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[cfg_attr(not(doctest), doc = include_str!("testing.md"))]
pub mod testing {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("debugging.md")]
pub mod debugging {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("observability.md")]
pub mod observability {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("limits.md")]
pub mod limits {}

#[cfg_attr(not(doctest), doc = include_str!("links.md"))]
#[doc = include_str!("platforms.md")]
pub mod platforms {}

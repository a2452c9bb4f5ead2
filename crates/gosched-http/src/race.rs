//! Waiting for one thing unless another comes first.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

/// The result of `work`, or `None` if `stop` ends first. `work` wins a tie.
///
/// It borrows both, since a future that took them would hold room for each twice.
pub(crate) fn unless<T>(
    mut work: Pin<&mut impl Future<Output = T>>,
    mut stop: Pin<&mut impl Future>,
) -> impl Future<Output = Option<T>> {
    poll_fn(move |cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => stop.as_mut().poll(cx).map(|_| None),
    })
}

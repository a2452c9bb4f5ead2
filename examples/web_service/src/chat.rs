//! A room in which every member gets every message, and all in the same order.
//!
//! A member has two goroutines: one reads its socket, and the other writes to it from an outbox. Nobody else touches
//! that socket or waits for that outbox, so a slow member holds up only itself.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use gosched::GoroutineId;
use gosched::chan::{self, Receiver, Sender};
use gosched::context::Context;
use gosched::sync::Mutex;
use gosched_http::Upgraded;
use prometheus::IntGauge;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Bytes, Message, Utf8Bytes, WebSocket};

use crate::metrics::Counted;

const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// A member that falls this many messages behind is dismissed.
const OUTBOX_SIZE: usize = 256;

/// The pause after each message, so that one member's burst does not overflow the others' outboxes.
const PAUSE: Duration = Duration::from_millis(2);

/// A member that has been silent for this long gets a ping, and then has as long again to answer.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Room {
    /// By the goroutine that attends to each.
    members: Mutex<HashMap<GoroutineId, Member>>,
    running: Context,
    gauge: IntGauge,
}

struct Member {
    outbox: Sender<Message>,
    farewell: Sender<CloseFrame>,
}

impl Room {
    /// The room dismisses its members when `running` ends.
    pub fn new(running: Context, gauge: IntGauge) -> Room {
        Room { members: Mutex::default(), running, gauge }
    }

    /// Serves one member until its connection is over.
    pub fn attend(&self, stream: Upgraded) {
        let id = gosched::id().expect("an upgrade is handed to a goroutine");
        let (outbox, messages) = chan::bounded(OUTBOX_SIZE);
        let (farewell, farewells) = chan::bounded(1);
        self.members.lock().unwrap().insert(id, Member { outbox, farewell });
        let _counted = Counted::new(&self.gauge);

        gosched::scope(|scope| {
            scope.go(|| {
                let farewell = self.listen(id, &stream);
                self.dismiss(id, farewell);
            });
            if let Err(error) = self.deliver(&stream, &messages, &farewells) {
                tracing::debug!(%error, "cannot write to a member");
            }
            self.members.lock().unwrap().remove(&id);
            _ = stream.shutdown_write();
        });
    }

    /// Passes on what a member says, until there is a reason to part.
    fn listen(&self, id: GoroutineId, stream: &Upgraded) -> CloseFrame {
        stream.set_read_timeout(Some(PATIENCE));
        let mut socket = websocket(stream);
        let mut was_pinged = false;
        loop {
            match socket.read() {
                Ok(Message::Text(text)) => self.say(id, text),
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(Message::Close(_)) => return farewell(CloseCode::Normal, ""),
                Ok(_) => return farewell(CloseCode::Unsupported, "Only text is allowed"),
                Err(tungstenite::Error::Capacity(_)) => return farewell(CloseCode::Size, "The message is too long"),
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                    if was_pinged || socket.send(Message::Ping(Bytes::new())).is_err() {
                        return farewell(CloseCode::Policy, "A ping went unanswered");
                    }
                    was_pinged = true;
                    continue;
                }
                Err(_) => return farewell(CloseCode::Protocol, ""),
            }
            was_pinged = false;
            gosched::sleep(PAUSE);
        }
    }

    /// Writes a member's messages, and last of all the reason for parting.
    fn deliver(
        &self,
        stream: &Upgraded,
        messages: &Receiver<Message>,
        farewells: &Receiver<CloseFrame>,
    ) -> tungstenite::Result<()> {
        let mut socket = websocket(stream);
        let shutdown = self.running.done();
        let last = loop {
            gosched::select! {
                recv(messages) -> message => match message {
                    Ok(message) => socket.send(message)?,
                    Err(_) => break farewells.recv().ok(),
                },
                recv(shutdown) -> _ => break Some(farewell(CloseCode::Away, "The service is stopping")),
            }
        };
        socket.close(last)
    }

    /// It never waits for an outbox. The copies of a message share its bytes.
    fn say(&self, speaker: GoroutineId, text: Utf8Bytes) {
        let mut members = self.members.lock().unwrap();
        if !members.contains_key(&speaker) {
            return;
        }
        let message = Message::Text(text);
        for (_, slow) in members.extract_if(|_, member| member.outbox.try_send(message.clone()).is_err()) {
            tracing::info!("a member fell behind");
            _ = slow.farewell.send(farewell(CloseCode::Policy, "You fell too far behind"));
        }
    }

    fn dismiss(&self, id: GoroutineId, farewell: CloseFrame) {
        if let Some(member) = self.members.lock().unwrap().remove(&id) {
            _ = member.farewell.send(farewell);
        }
    }
}

/// The reader and the writer have one each. Their frames do not mix, since a write to the stream is never split.
fn websocket(stream: &Upgraded) -> WebSocket<&Upgraded> {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default().read_buffer_size(1024).max_frame_size(limit).max_message_size(limit);
    WebSocket::from_raw_socket(stream, Role::Server, Some(config))
}

fn farewell(code: CloseCode, reason: &'static str) -> CloseFrame {
    CloseFrame { code, reason: Utf8Bytes::from_static(reason) }
}

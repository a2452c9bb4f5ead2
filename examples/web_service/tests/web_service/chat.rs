use std::io::{Read, Write};

use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Message, WebSocket};

use crate::service::Service;
use crate::support::limited;

/// Reads to the end of the chat.
pub fn close_code(socket: &mut WebSocket<impl Read + Write>) -> CloseCode {
    loop {
        if let Message::Close(frame) = socket.read().unwrap() {
            return frame.unwrap().code;
        }
    }
}

fn next_text(socket: &mut WebSocket<impl Read + Write>) -> Message {
    std::iter::repeat_with(|| socket.read().unwrap()).find(|message| !message.is_ping()).unwrap()
}

#[test]
fn every_member_gets_every_message_in_the_same_order() {
    limited(|| {
        let service = Service::start(&[]);
        let mut members = service.join_chat::<3>();
        let lines = |speaker| (0..20).map(move |line| format!("<b>{speaker}</b> says {line}"));
        for (speaker, member) in members.iter_mut().enumerate() {
            lines(speaker).for_each(|line| member.send(Message::text(line)).unwrap());
        }
        let heard = members.each_mut().map(|member| Vec::from_iter((0..60).map(|_| next_text(member).to_string())));
        assert!(heard[0] == heard[1] && heard[1] == heard[2]);
        for speaker in 0..3 {
            let said = heard[0].iter().filter(|line| line.starts_with(&format!("<b>{speaker}")));
            assert!(said.cloned().eq(lines(speaker)));
        }

        let [mut polite, abrupt, _staying] = members;
        polite.close(None).unwrap();
        assert_eq!(close_code(&mut polite), CloseCode::Normal);
        drop(abrupt);
        service.wait_for_metric("chat_members", 1);
    });
}

#[test]
fn a_member_that_does_not_read_holds_up_nobody_and_is_dismissed() {
    limited(|| {
        let service = Service::start(&[]);
        let [mut lively, mut slow] = service.join_chat();
        let message = Message::text("a".repeat(16 << 10));
        while !service.log().contains("a member fell behind") {
            lively.send(message.clone()).unwrap();
            assert!(next_text(&mut lively) == message);
        }
        assert_eq!(close_code(&mut slow), CloseCode::Policy);
        lively.send(Message::text("still here")).unwrap();
        assert_eq!(next_text(&mut lively), Message::text("still here"));
    });
}

#[test]
fn a_message_that_is_too_long_or_not_text_ends_the_chat_for_its_sender() {
    limited(|| {
        let service = Service::start(&[]);
        let [mut wordy, mut binary] = service.join_chat();
        wordy.send(Message::text("a".repeat((16 << 10) + 1))).unwrap();
        assert_eq!(close_code(&mut wordy), CloseCode::Size);
        binary.send(Message::binary(vec![0])).unwrap();
        assert_eq!(close_code(&mut binary), CloseCode::Unsupported);
    });
}

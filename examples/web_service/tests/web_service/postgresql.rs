use postgres::{Client, NoTls};

use crate::routes::check_notes;
use crate::service::{PATIENT, Service};
use crate::support::{eventually, limited};

#[test]
#[ignore = "it needs a server with no table of notes, which .ci/compat starts"]
fn it_keeps_notes_and_replaces_a_connection_whose_query_ran_out_of_time() {
    limited(|| {
        let url = std::env::var("COMPAT_POSTGRES_URL").expect("COMPAT_POSTGRES_URL must name a database");
        check_notes(&Service::start(&[PATIENT, "--database", &url]));

        let service = Service::start(&["--timeout-ms=500", "--pool-size=1", "--database", &url]);
        let first = (200, r#"{"id":1,"text":"plain"}"#.into());
        eventually(|| service.get("/notes/1") == first);
        let mut rival = Client::connect(&url, NoTls).unwrap();
        rival.batch_execute("BEGIN; LOCK TABLE notes").unwrap();
        assert_eq!(service.get("/notes/2").0, 504);
        rival.batch_execute("COMMIT").unwrap();
        // A busy machine may miss the deadline again, but the dead connection must never be used.
        let mut answers = std::iter::repeat_with(|| service.get("/notes/1"));
        assert_eq!(answers.find(|answer| answer.0 != 504), Some(first));
    });
}

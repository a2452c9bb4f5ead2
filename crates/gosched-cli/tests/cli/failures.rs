use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

const BINARY: &str = "application/octet-stream";

#[test]
fn a_port_that_nothing_listens_on_names_the_remedy() {
    // The near end of a connection holds its port without listening.
    let holder = TcpStream::connect(answering(Vec::new())).unwrap();
    let (port, directory) = (holder.local_addr().unwrap().port().to_string(), tempfile::tempdir().unwrap());
    for name in ["top", "dump", "profile", "trace"] {
        let complaint = complaint(gosched(directory.path(), &[name, &port]));
        assert!(complaint.contains(&format!("nothing listens on 127.0.0.1:{port}")), "{complaint}");
        assert!(complaint.contains(&format!("GOSCHED_DEBUG_ADDR={port}")), "{complaint}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_failed_fetch_says_why_and_keeps_the_old_file() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("old"), "precious").unwrap();
    let cut_short = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\npart".to_vec();
    for (answer, cause) in [
        (answer("409 Conflict", "text/plain", "one at \u{1b}[2Ja time"), r"409 Conflict: one at \u{1b}[2Ja time"),
        (answer("404 Not Found", "text/html", "<p>"), "was not found: check that this is the port"),
        (answer("200 OK", "text/html", "<p>"), "gave text/html instead of"),
        (b"{\"error\":\"too_long\"}\n".to_vec(), "does not speak HTTP"),
        (cut_short, "has the program ended?"),
        (Vec::new(), "has the program ended?"),
    ] {
        for name in ["dump", "profile", "trace"] {
            let address = answering(vec![answer.clone()]).to_string();
            let complaint = complaint(gosched(directory.path(), &[name, &address, "-o", "old"]));
            assert!(complaint.contains(cause), "{complaint}");
        }
    }
    let address = answering(vec![answer("200 OK", "text/plain", "noise")]).to_string();
    assert!(complaint(gosched(directory.path(), &["profile", &address, "-o", "old"])).contains("not send a profile"));
    assert_eq!(fs::read_to_string(directory.path().join("old")).unwrap(), "precious");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_recording() {
    let (address, directory) = (answering(Vec::new()).to_string(), tempfile::tempdir().unwrap());
    for path in ["missing/cpu.svg", "missing/", "."] {
        let complaint = complaint(gosched(directory.path(), &["profile", &address, "-o", path]));
        assert!(complaint.contains(&format!("cannot write {path}")), "{complaint}");
    }
}

#[test]
fn a_replaced_file_keeps_its_links_and_stays_private() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink("file", directory.path().join("link")).unwrap();
    let address = answering(vec![answer("200 OK", BINARY, "new")]).to_string();
    printed(gosched(directory.path(), &["trace", &address, "-o", "link"]));
    assert_eq!(fs::read_to_string(&file).unwrap(), "new");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_replaced_file_keeps_permissions_that_the_umask_would_remove() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o666)).unwrap();
    let address = answering(vec![answer("200 OK", BINARY, "new")]).to_string();
    printed(gosched(directory.path(), &["trace", &address, "-o", "file"]));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o666);
}

#[test]
fn bad_arguments_are_named() {
    let (address, directory) = (answering(Vec::new()).to_string(), tempfile::tempdir().unwrap());
    for (arguments, cause) in [
        (["profile", &address, "--seconds", "0"], "from 50ms to 5m"),
        (["trace", &address, "--seconds", "1h"], "from 50ms to 5m"),
        (["top", &address, "--interval", "soon"], "such as 5, 5s or 2m"),
        (["profile", &address, "--kind", "heap"], "cpu, block, mutex, handoff, goroutine"),
    ] {
        let complaint = complaint(gosched(directory.path(), &arguments));
        assert!(complaint.contains(cause), "{complaint}");
    }
    let complaint = complaint(command().arg("dump").env("GOSCHED_DEBUG_ADDR", "99999").output().unwrap());
    assert!(complaint.contains("GOSCHED_DEBUG_ADDR is \"99999\""), "{complaint}");
}

#[test]
fn a_dump_is_only_text_whatever_the_server_sends() {
    let address = answering(vec![answer("200 OK", "text/plain; charset=utf-8", "a\u{1b}[2J\u{9b}\u{202e}\n\tb é\n")]);
    let dump = printed(command().args(["dump", &address.to_string()]).output().unwrap());
    assert_eq!(dump, "a\\u{1b}[2J\\u{9b}\\u{202e}\n\tb é\n");
}

#[test]
fn a_log_that_the_shell_opened_is_added_to() {
    for redirection in ["/dev/stdout >>", "/dev/stderr 2>>", "/dev/fd/5 5>>", "link 5>>", "log >>"] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("log"), "old\n").unwrap();
        symlink("/dev/fd/5", directory.path().join("link")).unwrap();
        let address = answering(vec![answer("200 OK", "text/plain", "new\n")]);
        let script = format!("\"$0\" dump {address} -o {redirection} log");
        let mut shell = Command::new("sh");
        printed(shell.args(["-c", &script, env!("CARGO_BIN_EXE_gosched")]).current_dir(&directory).output().unwrap());
        assert_eq!(fs::read_to_string(directory.path().join("log")).unwrap(), "old\nnew\n", "{redirection}");
    }
}

#[test]
fn a_link_to_a_file_that_is_yet_to_be_made_stays_a_link() {
    let directory = tempfile::tempdir().unwrap();
    symlink("file", directory.path().join("link")).unwrap();
    let address = answering(vec![answer("200 OK", BINARY, "new")]).to_string();
    printed(gosched(directory.path(), &["trace", &address, "-o", "link"]));
    assert_eq!(fs::read_to_string(directory.path().join("file")).unwrap(), "new");
}

#[test]
fn a_file_gets_the_format_that_its_name_says_or_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    for (file, content_type) in [("x.pb", BINARY), ("x.PB.gz", BINARY), ("cpu.out", BINARY), ("x.folded", "text/plain")]
    {
        let address = answering(vec![answer("200 OK", content_type, "main 1\n")]).to_string();
        printed(gosched(directory.path(), &["profile", &address, "-o", file]));
        assert_eq!(fs::read_to_string(directory.path().join(file)).unwrap(), "main 1\n", "{file}");
    }
    let address = answering(Vec::new()).to_string();
    for (name, file) in [("profile", "x.png"), ("profile", "x.svg.gz"), ("dump", "x.pb"), ("trace", "x.json")] {
        let complaint = complaint(gosched(directory.path(), &[name, &address, "-o", file]));
        assert!(complaint.contains(&format!("{file} is named for another format")), "{complaint}");
    }
}

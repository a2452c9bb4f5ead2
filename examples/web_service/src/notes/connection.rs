//! All that differs between PostgreSQL and SQLite.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context as _, bail};
use gosched::context::Context;
use r2d2::ManageConnection;

use super::{Note, time_left};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A value that travels beside the SQL, and never in it.
pub trait Parameter: postgres::types::ToSql + rusqlite::ToSql + Sync {}

impl Parameter for i64 {}
impl Parameter for &str {}

pub enum Database {
    Postgres(Box<postgres::Config>),
    Sqlite(PathBuf),
}

pub enum Connection {
    Postgres { client: Box<postgres::Client>, has_failed: bool },
    Sqlite(rusqlite::Connection),
}

impl Database {
    pub fn parse(location: &str) -> anyhow::Result<Database> {
        match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Database::Postgres(Box::new(location.parse().context("the database's URL is not valid")?)))
            }
            Some((scheme, _)) => bail!("the database must be a postgres:// URL or a file's path, not {scheme}://"),
            // SQLite would forget such a database whenever the pool renewed its connection.
            None if matches!(location, "" | ":memory:") => bail!("an SQLite database needs a file's path"),
            None => Ok(Database::Sqlite(location.into())),
        }
    }

    pub fn create_table(&self) -> anyhow::Result<()> {
        let create = |id| format!("CREATE TABLE IF NOT EXISTS notes (id {id} PRIMARY KEY, text TEXT NOT NULL)");
        match self.open()? {
            Connection::Postgres { mut client, .. } => client.batch_execute(&create("BIGSERIAL"))?,
            Connection::Sqlite(file) => file.execute_batch(&create("INTEGER"))?,
        }
        Ok(())
    }

    fn open(&self) -> anyhow::Result<Connection> {
        match self {
            Database::Postgres(config) => {
                let (ctx, _cancel) = Context::background().with_timeout(CONNECT_TIMEOUT);
                let client = ctx.interrupt(|| config.connect(postgres::NoTls))?;
                Ok(Connection::Postgres { client: Box::new(client), has_failed: false })
            }
            Database::Sqlite(path) => Ok(Connection::Sqlite(rusqlite::Connection::open(path)?)),
        }
    }
}

/// It leaves out the URL, which may have a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Database::Postgres(_) => write!(f, "the PostgreSQL database"),
            Database::Sqlite(path) => write!(f, "the SQLite file {path:?}"),
        }
    }
}

impl ManageConnection for Database {
    type Connection = Connection;
    type Error = io::Error;

    fn connect(&self) -> io::Result<Connection> {
        self.open().map_err(|error| {
            tracing::warn!("cannot connect to {self}: {error:#}");
            io::Error::other(error)
        })
    }

    fn is_valid(&self, connection: &mut Connection) -> io::Result<()> {
        if self.has_broken(connection) { Err(io::ErrorKind::NotConnected.into()) } else { Ok(()) }
    }

    /// A connection whose query was interrupted is dead, so the pool must open another.
    fn has_broken(&self, connection: &mut Connection) -> bool {
        matches!(connection, Connection::Postgres { has_failed: true, .. })
    }
}

impl Connection {
    pub fn query(&mut self, ctx: &Context, sql: &str, parameter: &impl Parameter) -> anyhow::Result<Vec<Note>> {
        match self {
            Connection::Postgres { client, has_failed } => {
                let rows = ctx.interrupt(|| client.query(sql, &[parameter])).inspect_err(|_| *has_failed = true)?;
                rows.iter().map(|row| Ok(Note { id: row.try_get(0)?, text: row.try_get(1)? })).collect()
            }
            Connection::Sqlite(file) => {
                // SQLite sleeps while another process has the file locked. It counts whole milliseconds, so round up.
                file.busy_timeout(time_left(ctx) + Duration::from_millis(1))?;
                let mut statement = file.prepare(sql)?;
                let notes = statement.query_map([parameter], |row| Ok(Note { id: row.get(0)?, text: row.get(1)? }))?;
                Ok(notes.collect::<Result<_, _>>()?)
            }
        }
    }
}

//! The notes, in a database behind a pool.

mod connection;

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use gosched::context::Context;
use r2d2::Pool;

use crate::error::Error;
use connection::{Database, Parameter};

pub struct Note {
    pub id: i64,
    pub text: String,
}

pub struct Notes(Pool<Database>);

impl Notes {
    /// Makes the table if there is none. It fails if the database cannot be used now.
    pub fn open(location: &str, pool_size: u32) -> anyhow::Result<Notes> {
        let database = Database::parse(location)?;
        database.create_table().with_context(|| format!("cannot use {database}"))?;
        let size = match database {
            Database::Postgres(_) => pool_size,
            // SQLite has one writer at a time, and a queue for the pool is cheaper than retries for its lock.
            Database::Sqlite(_) => 1,
        };
        // The pool's own test of a connection is a query that no deadline would cover.
        Ok(Notes(Pool::builder().max_size(size).test_on_check_out(false).build_unchecked(database)))
    }

    pub fn add(&self, ctx: &Context, text: &str) -> Result<Note, Error> {
        let mut added = self.query(ctx, "INSERT INTO notes (text) VALUES ($1) RETURNING id, text", &text)?;
        added.pop().ok_or_else(|| Error::Internal(anyhow!("the database returned no new note")))
    }

    pub fn find(&self, ctx: &Context, id: i64) -> Result<Option<Note>, Error> {
        Ok(self.query(ctx, "SELECT id, text FROM notes WHERE id = $1", &id)?.pop())
    }

    pub fn latest(&self, ctx: &Context) -> Result<Vec<Note>, Error> {
        const COUNT: i64 = 100;
        self.query(ctx, "SELECT id, text FROM notes ORDER BY id DESC LIMIT $1", &COUNT)
    }

    fn query(&self, ctx: &Context, sql: &str, parameter: &impl Parameter) -> Result<Vec<Note>, Error> {
        let failed = |cause: anyhow::Error| Error::Internal(cause.context("a query failed")).unless_out_of_time(ctx);
        // No context can end a wait for the pool, so that is given the time that is left.
        let mut connection = self.0.get_timeout(time_left(ctx)).map_err(|error| failed(error.into()))?;
        // Nobody is waiting for the answer, so the database is spared the work.
        if ctx.err().is_some() {
            return Err(Error::OutOfTime);
        }
        connection.query(ctx, sql, parameter).map_err(failed)
    }
}

fn time_left(ctx: &Context) -> Duration {
    ctx.remaining().expect("every request has a deadline")
}

//! The ids of one kind of thing, to which other tables refer.

use super::cell;
use super::table::Row;
use crate::base::Result;
use crate::data::ids::{Id, Numbering};
use crate::graph::MAX_ROWS;
use std::path::PathBuf;

#[derive(Default)]
pub struct Known {
    pub ids: Numbering,
    /// The table that lists them all. Without one, they are taken as they come.
    pub table: Option<PathBuf>,
}

impl Known {
    pub fn number(&mut self, id: Id, row: &Row) -> Result<u32> {
        match (self.ids.find(id), &self.table) {
            (Some(number), _) => Ok(number),
            (None, Some(table)) => {
                Err(row.error(format!("the id {} is not in {}", cell::shown(&id.to_string()), table.display())))
            }
            _ if self.ids.list().len() == MAX_ROWS => Err(row.error(format!("there are more than {MAX_ROWS} ids"))),
            _ => Ok(self.ids.insert(id).0),
        }
    }
}

/// The id of a vertex whose own id starts again in each graph, as `graph/vertex`.
pub fn within<'a>(graph: Option<Id>, vertex: Id<'a>, text: &'a mut String) -> Id<'a> {
    let Some(graph) = graph else { return vertex };
    *text = format!("{}/{vertex}", graph.to_string().replace('%', "%25").replace('/', "%2F"));
    Id::Text(text)
}

//! Asks for the rows of a later edge, which may well belong to the next vertex.

use crate::codegen::mapping::Layout;
use crate::codegen::tree::{Access, EDGE, HEAD, Helper, Over, Stmt, Var, call, replace_loops, walk};
use crate::graph::IndexMap;
use crate::target::{Loops, Target};

/// The elements of a row that the first group of heads reads, and how far each head moves them.
struct Span<'a> {
    access: &'a Access,
    list: Var,
    begin: usize,
    end: usize,
    per_head: usize,
}

pub(super) fn prefetch(body: &mut Vec<Stmt>, width: usize, layout: Layout, target: &Target, choices: &Loops) {
    replace_loops(body, Over::Edges, &mut |mut each| {
        let fetches = fetches(&spans(&each.body, width, layout.group), layout.group, target.line_bytes, choices);
        // In a tile, the first loop over its units is where each edge is met.
        let units = each.body.iter_mut().find_map(|stmt| match stmt {
            Stmt::Loop(units) if units.body.first().and_then(Stmt::defines) == Some(EDGE) => Some(&mut units.body),
            _ => None,
        });
        match units {
            Some(units) => _ = units.splice(1..1, fetches),
            None if each.var == EDGE => _ = each.body.splice(0..0, fetches),
            None => {}
        }
        vec![Stmt::Loop(each)]
    });
}

/// What a loop reads of each table at each row whose number comes from a list.
fn spans(body: &[Stmt], width: usize, group: usize) -> Vec<Span<'_>> {
    let lists: Vec<(Var, Var)> = walk(body).filter_map(Stmt::listed_row).collect();
    let mut loads: Vec<(Option<usize>, &Access)> = walk(body)
        .filter_map(|stmt| if let Stmt::Load(var, at) = stmt { Some((var.number, at)) } else { None })
        .collect();
    loads.sort_by_key(|(number, _)| *number);
    let mut spans: Vec<Span<'_>> = Vec::new();
    for (_, access) in loads {
        let Some(&(_, list)) = lists.iter().find(|(row, _)| *row == access.row) else { continue };
        let index = access.place.index;
        let last = index.offset + (group - 1) * index.per_head + (width - 1) * index.per_lane;
        let (begin, end, per_head) = if index.digits.is_some() {
            (0, access.place.row_size, 0)
        } else {
            (index.offset, last + 1, index.per_head)
        };
        let key = (access.table, access.row, per_head);
        match spans.iter_mut().find(|span| (span.access.table, span.access.row, span.per_head) == key) {
            Some(span) => (span.begin, span.end) = (span.begin.min(begin), span.end.max(end)),
            None => spans.push(Span { access, list, begin, end, per_head }),
        }
    }
    spans
}

fn fetches(spans: &[Span<'_>], group: usize, line: usize, choices: &Loops) -> Vec<Stmt> {
    let size = |span: &Span<'_>| span.access.place.dtype.size();
    let bytes = |span: &Span<'_>| ((span.end - span.begin) * size(span)).min(choices.prefetch_row_bytes);
    let each_edge: usize = spans.iter().map(|span| bytes(span).next_multiple_of(line)).sum();
    // Whatever is chosen, the later edge's number must lie within its list.
    let [nearest, furthest] = choices.prefetch_edges.map(|edges| edges.min(IndexMap::PADDING));
    let distance = (choices.prefetch_bytes / each_edge.max(1)).clamp(nearest, furthest);
    let fetch = |span: &Span<'_>| {
        let (unit, starts) = (
            bytes(span).next_power_of_two().min(line),
            [span.access.place.row_size, span.begin, span.per_head * group],
        );
        let may_straddle = starts.iter().any(|count| count * size(span) % unit != 0);
        let address = span.access.address(span.list.at(EDGE + distance), HEAD * span.per_head) + span.begin;
        Stmt::Do(call!(Helper::Fetch, address, bytes(span), usize::from(may_straddle)))
    };
    spans.iter().map(fetch).collect()
}

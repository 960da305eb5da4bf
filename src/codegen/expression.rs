//! One instruction, row number or store as text.

use super::{Arg, Printer, emit};
use crate::ir::{MapId, MapKind};
use crate::schedule::{Class, Digit, Index, Instr, InstrId, Place, Row, RowId};

/// What the lanes of a value run along.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    /// It is one number.
    None,
    Heads,
    Columns,
}

impl Printer<'_> {
    /// Defines `v<id>` from its operands.
    pub(super) fn define(&mut self, id: InstrId) {
        let (instr, class) = (self.kernel[id].instr, self.kernel[id].class);
        let operands: Vec<String> = instr.args().iter().map(|&arg| self.operand(arg, class.wide)).collect();
        let operands = operands.join(", ");
        let value = match instr {
            Instr::Load(_) | Instr::Position(_) | Instr::Keep { .. } => return self.define_indexed(id),
            Instr::Const(bits) => format!("ss_narrow({})", self.number(f64::from_bits(bits))),
            Instr::Count(set) => format!("ss_narrow({})", self.arg(Arg::Count(set))),
            Instr::Degree(map, row) => {
                let offsets = self.arg(Arg::Offsets(map));
                format!(
                    "ss_narrow({})",
                    self.if_present(row, format!("{offsets}[r{0} + 1] - {offsets}[r{0}]", row.0), "0")
                )
            }
            Instr::Exists(row) => format!("ss_narrow(r{} != SS_NONE)", row.0),
            Instr::Unary(f, _) => format!("ss_{}({operands})", f.name()),
            Instr::Binary(f, ..) => format!("ss_{}({operands})", f.name()),
            Instr::Select(test, _) => format!("ss_select_{}({operands})", test.name()),
            Instr::Round(dtype, _) => format!("ss_round_{dtype}({operands})"),
            Instr::Across(fold, _) => format!("ss_across_{}(parts{})", fold.name(), id.0),
            Instr::Terms(..) => {
                let names = |term: Vec<InstrId>| term.into_iter().map(|x| self.operand(x, class.wide)).collect();
                self.layout.add_up(&self.written_out(id).into_iter().map(names).collect::<Vec<_>>())
            }
            Instr::Result(sum) => self.accumulator("state->", sum),
            Instr::Running(shift, score) => self.raise_shift(shift, &format!("v{}", score.0)),
        };
        emit!(self, "const {} v{} = {value};", type_of(class), id.0);
    }

    /// A defined value, in a wide expression or a narrow one.
    pub(super) fn operand(&self, id: InstrId, wide: bool) -> String {
        let (name, class) = (format!("v{}", id.0), self.kernel[id].class);
        if wide && !class.wide { self.layout.widen(&name, class) } else { name }
    }

    pub(super) fn number(&self, number: f64) -> String {
        match self.kernel.real.round(number) {
            f64::INFINITY => "SS_INF".into(),
            f64::NEG_INFINITY => "-SS_INF".into(),
            number if number.is_nan() => "SS_NAN".into(),
            number => format!("(real){number:?}"),
        }
    }

    /// An instruction that depends on an index: as a whole vector if the index steps evenly, or else lane by lane.
    fn define_indexed(&mut self, id: InstrId) {
        let (instr, class) = (self.kernel[id].instr, self.kernel[id].class);
        let (index, lanes) = (instr.index().unwrap_or_default(), self.lanes(class));
        let (first, each) = (self.index(index, Lanes::None), self.index(index, lanes));
        let (step, count) = (self.step(index, lanes), self.count(lanes));
        let (one, whole) = match instr {
            Instr::Load(place) => {
                let row = self.row_start(Arg::Read(place.node, place.dtype), place, &format!("r{}", place.row.0));
                let whole = (step == Some(1) && self.layout.moves_whole(place)).then(|| {
                    self.if_present(
                        place.row,
                        format!("ss_load_{}({row} + {first}, {count})", reader(place)),
                        "ss_splat(0)",
                    )
                });
                (self.if_present(place.row, format!("ss_read_{}({row} + {each})", reader(place)), "0"), whole)
            }
            Instr::Keep { site, threshold, row, .. } => {
                let key = format!("ss_row_key({}, {site}, r{})", self.arg(Arg::Key), row.0);
                let whole = step.map(|step| format!("ss_keep({key}, {first}, {step}, {threshold})"));
                (format!("ss_keep_one({key}, {each}, {threshold})"), whole)
            }
            _ => (each, step.map(|step| format!("ss_ramp({first}, {step})"))),
        };
        let (ty, id) = (type_of(class), id.0);
        match whole {
            _ if lanes == Lanes::None => emit!(self, "const {ty} v{id} = ss_narrow({one});"),
            Some(whole) => emit!(self, "const {ty} v{id} = {whole};"),
            None => {
                emit!(self, "{ty} v{id} = ss_splat(0);");
                emit!(self, "SS_EACH_LANE(j) if (j < {count}) v{id}[j] = {one};");
            }
        }
    }

    /// Stores a defined value, if `condition` holds and this thread is the one to do it.
    pub(super) fn store(&mut self, place: Place, value: InstrId, condition: Option<&str>) {
        let class = self.kernel.indexing.class(place.index);
        let (lanes, value, dtype) = (self.lanes(class), self.operand(value, class.wide), place.dtype);
        let row = self.row_start(Arg::Write(place.node, dtype), place, &format!("r{}", place.row.0));
        let (first, each, count) =
            (self.index(place.index, Lanes::None), self.index(place.index, lanes), self.count(lanes));
        let statement = match lanes {
            Lanes::None => format!("ss_write_{dtype}({row} + {first}, SS_NUMBER({value}));"),
            _ if self.step(place.index, lanes) == Some(1) && self.layout.moves_whole(place) => {
                format!("ss_store_{dtype}({row} + {first}, {count}, {value});")
            }
            _ => format!("SS_EACH_LANE(j) if (j < {count}) ss_write_{dtype}({row} + {each}, {value}[j]);"),
        };
        self.store_if(class, condition, &statement);
    }

    /// The place of a load that moves all of a thread's vectors at once.
    pub(super) fn rotated_load(&self, id: InstrId) -> Option<Place> {
        let Instr::Load(place) = self.kernel[id].instr else { return None };
        self.is_rotated(place).then_some(place)
    }

    pub(super) fn is_rotated(&self, place: Place) -> bool {
        // The shared row is the first, and so starts a sector whatever its size.
        let row_size = if self.kernel.rows[place.row.index()] == Row::Shared { 0 } else { place.row_size };
        self.layout.rotates(Place { row_size, ..place }) && !self.kernel.may_be_absent(self.ir, place.row)
    }

    pub(super) fn load_rotated(&mut self, place: Place, array: &str) {
        let start = self.head_start(Arg::Read(place.node, place.dtype), place);
        emit!(self, "ss_load_row<ss_load_{}>({start}, lane, {array});", reader(place));
    }

    pub(super) fn store_rotated(&mut self, place: Place, array: &str, condition: Option<&str>) {
        let start = self.head_start(Arg::Write(place.node, place.dtype), place);
        let statement = format!("ss_store_row<ss_store_{}>({start}, lane, {array});", place.dtype);
        self.store_if(self.kernel.indexing.class(place.index), condition, &statement);
    }

    /// The address of a head's first column.
    fn head_start(&mut self, table: Arg, place: Place) -> String {
        let row = self.row_start(table, place, &format!("r{}", place.row.0));
        format!("{row} + {}", self.index(Index { per_lane: 0, ..place.index }, Lanes::None))
    }

    fn store_if(&mut self, class: Class, condition: Option<&str>, statement: &str) {
        match condition.into_iter().chain(self.layout.stores_if(class)).collect::<Vec<_>>()[..] {
            [] => self.line(statement),
            ref conditions => emit!(self, "if ({}) {statement}", conditions.join(" && ")),
        }
    }

    pub(super) fn row_start(&mut self, table: Arg, place: Place, row: &str) -> String {
        format!("{} + (u64){row} * {}", self.arg(table), place.row_size)
    }

    /// A row's number, given that the row it follows from, if [`Self::row_source`] names one, is defined.
    pub(super) fn row_number(&mut self, row: RowId) -> String {
        let sets = self.ir.sets();
        if let Some(column) = self.sorted_column(row) {
            return format!("{}[e]", self.arg(column));
        }
        match self.kernel.rows[row.index()] {
            Row::Shared => "0".into(),
            Row::Own => "own".into(),
            Row::Edge => "e".into(),
            Row::Picked(ids, bound) => {
                let row = self.row_start(Arg::Read(ids.node, ids.dtype), ids, &format!("r{}", ids.row.0));
                let id = format!("ss_read_{}({row} + {})", ids.dtype, self.index(ids.index, Lanes::None));
                format!("ss_picked({}, {bound})", self.if_present(ids.row, id, "0"))
            }
            Row::Via(map, from) => match sets.map(map).kind {
                MapKind::Prefix(_) => format!("r{}", from.0),
                MapKind::Inverse(back) if self.is_prefix(back) => {
                    format!("r{0} < {1} ? r{0} : SS_NONE", from.0, self.arg(Arg::Count(sets.map(map).to)))
                }
                _ => {
                    let target = format!("{}[r{}]", self.arg(Arg::Targets(map)), from.0);
                    self.if_present(from, target, "SS_NONE")
                }
            },
        }
    }

    pub(super) fn row_source(&self, row: RowId) -> Option<RowId> {
        match self.kernel.rows[row.index()] {
            Row::Via(_, from) if self.sorted_column(row).is_none() => Some(from),
            Row::Picked(ids, _) => Some(ids.row),
            _ => None,
        }
    }

    /// The array, in the sweep's own order, from which a row's number is read.
    pub(super) fn sorted_column(&self, row: RowId) -> Option<Arg> {
        let by = self.kernel.domain.map().filter(|&by| !self.ir.sets().is_sorted(by))?;
        match self.kernel.rows[row.index()] {
            Row::Edge => Some(Arg::Order(by)),
            Row::Via(of, from) if self.kernel.rows[from.index()] == Row::Edge && !self.ir.sets().is_partial(of) => {
                Some(Arg::Column { by, of })
            }
            Row::Via(map, from) if self.is_prefix(map) => self.sorted_column(from),
            _ => None,
        }
    }

    fn is_prefix(&self, map: MapId) -> bool {
        matches!(self.ir.sets().map(map).kind, MapKind::Prefix(_))
    }

    fn if_present(&self, row: RowId, value: String, otherwise: &str) -> String {
        match self.kernel.may_be_absent(self.ir, row) {
            true => format!("(r{} != SS_NONE ? {value} : {otherwise})", row.0),
            false => value,
        }
    }

    fn lanes(&self, class: Class) -> Lanes {
        match class {
            Class { wide: true, .. } => Lanes::Columns,
            Class { per_head: true, .. } if self.layout.group() > 1 => Lanes::Heads,
            _ => Lanes::None,
        }
    }

    fn count(&self, lanes: Lanes) -> String {
        if lanes == Lanes::Columns { "n".into() } else { self.layout.group().to_string() }
    }

    /// How far an index moves from one lane to the next, if that is always the same.
    fn step(&self, index: Index, lanes: Lanes) -> Option<usize> {
        let irregular = self.kernel.indexing.class(Index { digits: index.digits, ..Index::default() });
        match lanes {
            Lanes::Columns => (!irregular.wide).then_some(index.per_lane),
            _ => (!irregular.per_head).then_some(index.per_head),
        }
    }

    /// An index at the first lane, or at lane `j` of `lanes`.
    fn index(&self, index: Index, lanes: Lanes) -> String {
        let head = if lanes == Lanes::Heads { "(h + j)" } else { "h" };
        let column = if lanes == Lanes::Columns { "(d + j)" } else { "d" };
        let times = |name: &str, factor: usize| match factor {
            0 => None,
            1 => Some(name.to_owned()),
            _ => Some(format!("{name} * {factor}")),
        };
        let digit = |&Digit { of, divisor, axis }: &Digit| {
            let mut text = format!("{} / {divisor} % {}", self.index(of, lanes), axis.size);
            if !axis.is_whole() {
                text = format!("ss_clamp({text} - {}, {})", axis.start, axis.length - 1);
            }
            times(&text, axis.stride)
        };
        let digits = index.digits.iter().flat_map(|&digits| &self.kernel.indexing.digits[digits]).map(digit);
        let offset = (index.offset > 0).then(|| index.offset.to_string());
        let linear = [times(head, index.per_head), times(column, index.per_lane), offset];
        match &linear.into_iter().chain(digits).flatten().collect::<Vec<_>>()[..] {
            [] => "0".into(),
            terms => format!("({})", terms.join(" + ")),
        }
    }
}

/// How the names of the prelude's functions that read a place end.
fn reader(place: Place) -> String {
    if place.is_residue { "residue".into() } else { place.dtype.to_string() }
}

pub(super) fn type_of(class: Class) -> &'static str {
    if class.wide { "vec" } else { "nar" }
}

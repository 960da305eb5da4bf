//! Ranks steps so that running the lowest first brings diverged lanes together as early as a card would.
//!
//! The text's own order will not do: the compiler may put a branch's arm after the point where the arms meet.
//! Here each stretch comes before those it leads to, and a whole loop comes before whatever follows it.

use crate::machine::code::{Action, Step};

pub fn ranks(steps: &[Step]) -> Vec<u32> {
    // Every label follows a `Join`, so a straight stretch starts after each step that may go elsewhere.
    let ends = |step: &Step| matches!(step.action, Action::Branch(_) | Action::Join | Action::Exit | Action::Trap);
    let mut starts = vec![0];
    starts.extend((1..=steps.len()).filter(|&next| ends(&steps[next - 1])));
    let stretch_at = |step: usize| starts.partition_point(|&start| start < step);
    let successors = starts[1..].iter().map(|&next| {
        let last = &steps[next - 1];
        let jump = if let Action::Branch(target) = last.action { Some(target) } else { None };
        let falls_through = last.guard.is_some() || matches!(last.action, Action::Join);
        jump.into_iter().chain(falls_through.then_some(next)).map(stretch_at).collect()
    });
    let successors: Vec<Vec<usize>> = successors.collect();
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (from, targets) in successors.iter().enumerate() {
        targets.iter().for_each(|&to| predecessors[to].push(from));
    }

    let mut order = Vec::new();
    Flow { successors, predecessors }.arrange(&(0..starts.len() - 1).collect::<Vec<_>>(), &mut order);
    let mut ranks = vec![0; steps.len()];
    for (rank, step) in order.into_iter().flat_map(|stretch| starts[stretch]..starts[stretch + 1]).enumerate() {
        ranks[step] = rank as u32;
    }
    ranks
}

struct Flow {
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Flow {
    /// Kosaraju's method gives the loops among `nodes` in order. Each is then arranged again without its head.
    fn arrange(&self, nodes: &[usize], order: &mut Vec<usize>) {
        let mut pending = vec![false; self.successors.len()];
        nodes.iter().for_each(|&node| pending[node] = true);
        let mut unvisited = pending.clone();
        let forward: Vec<_> =
            nodes.iter().flat_map(|&node| postorder(node, &self.successors, &mut unvisited)).collect();
        let mut place = vec![0; pending.len()];
        forward.iter().rev().enumerate().for_each(|(index, &node)| place[node] = index);
        for &head in forward.iter().rev() {
            let mut body = postorder(head, &self.predecessors, &mut pending);
            order.extend(body.pop());
            if !body.is_empty() {
                // Inner loops must be entered at their heads, as they were just now.
                body.sort_by_key(|&node| place[node]);
                self.arrange(&body, order);
            }
        }
    }
}

fn postorder(root: usize, edges: &[Vec<usize>], unvisited: &mut [bool]) -> Vec<usize> {
    let mut finished = Vec::new();
    let mut stack = if std::mem::take(&mut unvisited[root]) { vec![root] } else { Vec::new() };
    while let Some(&node) = stack.last() {
        match edges[node].iter().find(|&&next| unvisited[next]) {
            Some(&next) => {
                unvisited[next] = false;
                stack.push(next);
            }
            None => finished.extend(stack.pop()),
        }
    }
    finished
}

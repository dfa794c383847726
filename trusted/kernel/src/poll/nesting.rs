//! Epoll sets inside epoll sets. They form no loop and no long chain, which bounds recursion and orders their locks.

use crate::prelude::*;

/// The most sets in one chain, as on Linux.
const MAX_CHAIN: usize = 5;

/// Pairs of sets, by address, with the number of times that one holds the other.
type Edges = BTreeMap<(usize, usize), usize>;

struct Graph {
    /// From outer to inner.
    down: Edges,
    /// From inner to outer.
    up: Edges,
}

static GRAPH: Mutex<Graph> = Mutex::new(Graph { down: BTreeMap::new(), up: BTreeMap::new() });

/// The sets that are 0, 1, 2 and more steps from `start`.
fn layers(edges: &Edges, start: usize) -> impl Iterator<Item = BTreeSet<usize>> {
    core::iter::successors(Some(BTreeSet::from([start])), |layer| {
        let next = layer.iter().flat_map(|&from| edges.range((from, 0)..=(from, usize::MAX)).map(|(edge, _)| edge.1));
        Some(next.collect::<BTreeSet<_>>()).filter(|next| !next.is_empty())
    })
}

/// Proof that one set may hold another. Dropping it records that it no longer does.
pub(super) struct Nesting {
    outer: usize,
    inner: usize,
}

impl Nesting {
    pub fn new(outer: usize, inner: usize) -> Result<Self> {
        let mut graph = GRAPH.lock();
        let below: Vec<_> = layers(&graph.down, inner).collect();
        require(!below.iter().any(|layer| layer.contains(&outer)), Errno::ELOOP)?;
        require(below.len() + layers(&graph.up, outer).count() <= MAX_CHAIN, Errno::ELOOP)?;
        *graph.down.entry((outer, inner)).or_default() += 1;
        *graph.up.entry((inner, outer)).or_default() += 1;
        Ok(Self { outer, inner })
    }
}

impl Drop for Nesting {
    fn drop(&mut self) {
        let Graph { down, up } = &mut *GRAPH.lock();
        for (edges, edge) in [(down, (self.outer, self.inner)), (up, (self.inner, self.outer))] {
            if let Some(count @ 2..) = edges.remove(&edge) {
                edges.insert(edge, count - 1);
            }
        }
    }
}

//! A directed graph that can list its cycles, in time linear in its size. It keeps off the global allocator.

#![forbid(unsafe_code)]

use std::alloc::System;
use std::hash::{BuildHasherDefault, DefaultHasher, Hash};

use crate::sys::heap;

pub(super) type HashMap<K, V> = hashbrown::HashMap<K, V, BuildHasherDefault<DefaultHasher>, System>;

pub(super) fn hash_map<K, V>() -> HashMap<K, V> {
    HashMap::with_hasher_in(BuildHasherDefault::new(), System)
}

/// Indexes the pairs in [`Vertex`] and [`Edge`].
#[derive(Clone, Copy)]
enum Direction {
    Forwards,
    Backwards,
}

#[derive(Default)]
struct Vertex<V> {
    value: V,
    /// The newest edge out of the vertex, and the newest into it.
    edges: [Option<usize>; 2],
}

struct Edge {
    leads_to: [usize; 2],
    next: [Option<usize>; 2],
}

/// Each vertex has a key, a value, and a number, which counts from zero.
pub(super) struct Graph<K, V> {
    numbers: HashMap<K, usize>,
    vertices: heap::Vec<Vertex<V>>,
    edges: heap::Vec<Edge>,
}

impl<K: Eq + Hash, V: Default> Graph<K, V> {
    pub(super) fn new() -> Self {
        Graph { numbers: hash_map(), vertices: heap::vec(), edges: heap::vec() }
    }

    /// The number of the vertex with this key, which is added if it is new.
    fn number(&mut self, key: K) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.vertices.push(Vertex::default());
            self.vertices.len() - 1
        })
    }

    pub(super) fn vertex_count(&self) -> usize {
        self.vertices.len()
    }

    pub(super) fn value(&self, vertex: usize) -> &V {
        &self.vertices[vertex].value
    }

    /// The value of the vertex with this key, which is added if it is new.
    pub(super) fn entry(&mut self, key: K) -> &mut V {
        let vertex = self.number(key);
        &mut self.vertices[vertex].value
    }

    pub(super) fn connect(&mut self, from: K, to: K) {
        let from = self.number(from);
        let to = self.number(to);
        let edge = self.edges.len();
        let next_out = self.vertices[from].edges[Direction::Forwards as usize].replace(edge);
        let next_in = self.vertices[to].edges[Direction::Backwards as usize].replace(edge);
        self.edges.push(Edge { leads_to: [to, from], next: [next_out, next_in] });
    }

    /// The vertices that `vertex` points to.
    pub(super) fn successors(&self, vertex: usize) -> impl Iterator<Item = usize> {
        self.neighbours(vertex, Direction::Forwards)
    }

    fn neighbours(&self, vertex: usize, direction: Direction) -> impl Iterator<Item = usize> {
        let side = direction as usize;
        std::iter::successors(self.vertices[vertex].edges[side], move |&edge| self.edges[edge].next[side])
            .map(move |edge| self.edges[edge].leads_to[side])
    }

    /// Lists the vertices that can be reached from `start` and are not yet `seen`, each after all that it leads to.
    fn reach(&self, start: usize, direction: Direction, seen: &mut [bool], into: &mut heap::Vec<usize>) {
        let mut path = heap::vec();
        let mut next = Some(start);
        loop {
            if let Some(vertex) = next
                && !seen[vertex]
            {
                seen[vertex] = true;
                path.push((vertex, self.neighbours(vertex, direction)));
            }
            let Some((vertex, neighbours)) = path.last_mut() else { return };
            next = neighbours.next();
            if next.is_none() {
                into.push(*vertex);
                path.pop();
            }
        }
    }

    /// Each largest set of two or more vertices that all reach each other. Where the set is a simple cycle, each vertex
    /// points to the next. This is Kosaraju's algorithm.
    pub(super) fn cycles(&self) -> heap::Vec<heap::Vec<usize>> {
        let mut seen = heap::vec();
        seen.resize(self.vertices.len(), false);
        let mut order = heap::vec();
        for vertex in 0..self.vertices.len() {
            self.reach(vertex, Direction::Forwards, &mut seen, &mut order);
        }
        seen.fill(false);
        let mut cycles = heap::vec();
        let mut component = heap::vec();
        for &vertex in order.iter().rev() {
            component.clear();
            self.reach(vertex, Direction::Backwards, &mut seen, &mut component);
            if component.len() > 1 {
                cycles.push(component.clone());
            }
        }
        cycles
    }
}

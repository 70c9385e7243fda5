// SPDX-License-Identifier: GPL-2.0

//! Aligned columns. A table can have thousands of rows, so all its cells share one string.

use std::fmt::{Display, Write};

/// The spaces between two columns.
const GAP: usize = 2;

#[derive(Default)]
pub(crate) struct Table {
    cells: String,
    /// Where each cell ends.
    ends: Vec<usize>,
    widths: Vec<usize>,
}

impl Table {
    /// The headings are separated by spaces, and `row` adds a cell for each.
    pub(crate) fn of<T>(headings: &str, items: &[T], row: fn(&mut Self, &T)) -> Self {
        let widths = vec![0; headings.split(' ').count()];
        let mut table = Self {
            widths,
            ..Self::default()
        };
        for heading in headings.split(' ') {
            table.cell(heading);
        }
        items.iter().for_each(|item| row(&mut table, item));
        table
    }

    pub(crate) fn cell(&mut self, value: impl Display) -> &mut Self {
        self.cells([value])
    }

    /// Adds one cell with these values between commas, or with a dash if there are none.
    pub(crate) fn cells(&mut self, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        let start = self.cells.len();
        for value in values {
            if self.cells.len() > start {
                self.cells.push(',');
            }
            // Writing to a string cannot fail.
            let _ = write!(self.cells, "{value}");
        }
        if self.cells.len() == start {
            self.cells.push('-');
        }
        let column = self.ends.len() % self.widths.len();
        self.widths[column] = self.widths[column].max(self.cells.len() - start);
        self.ends.push(self.cells.len());
        self
    }

    pub(crate) fn text(&self, indent: &str) -> String {
        let spaces = " ".repeat(self.widths.iter().sum::<usize>() + GAP);
        let (mut text, mut start) = (String::new(), 0);
        for row in self.ends.chunks(self.widths.len()) {
            let mut before = indent;
            for (&end, width) in row.iter().zip(&self.widths) {
                text.extend([before, &self.cells[start..end]]);
                (before, start) = (&spaces[..width + GAP - (end - start)], end);
            }
            text.push('\n');
        }
        text
    }
}

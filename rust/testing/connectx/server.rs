// SPDX-License-Identifier: GPL-2.0

//! Serves one card to QEMU over vfio-user.

use crate::{fabric::Shared, pci};
use anyhow::Result;
use std::{fs::File, io, path::Path};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

pub fn listen(path: &Path) -> Result<Server> {
    let irq = |index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: if index == VFIO_PCI_MSIX_IRQ_INDEX {
            pci::VECTORS as u32
        } else {
            0
        },
    };
    let region = |index| ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE,
            index,
            size: match index {
                VFIO_PCI_BAR0_REGION_INDEX => pci::BAR_SIZE,
                VFIO_PCI_CONFIG_REGION_INDEX => pci::CONFIG_SIZE as u64,
                _ => 0,
            },
            ..Default::default()
        },
        sparse_areas: Vec::new(),
        mmap_fd: None,
    };
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(irq).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    Ok(Server::new(path, true, irqs, regions)?)
}

/// Returns when QEMU closes the connection.
pub fn serve(server: &Server, fabric: &Shared, card: usize) -> Result<()> {
    let config = pci::Config::new();
    Ok(server.run(&mut Function {
        fabric,
        card,
        config,
    })?)
}

struct Function<'a> {
    fabric: &'a Shared,
    card: usize,
    config: pci::Config,
}

impl ServerBackend for Function<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            self.config.read(offset as usize, data);
        } else {
            self.fabric
                .with(|fabric| fabric.cards[self.card].read_bar(offset as usize, data));
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        if region != VFIO_PCI_CONFIG_REGION_INDEX {
            self.fabric
                .with(|fabric| fabric.write_bar(self.card, offset as usize, data));
        } else if self.config.write(offset as usize, data) {
            self.reset()?;
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        _: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // What comes without a file is ROM or the registers of a device.
        let Some(file) = file else { return Ok(()) };
        let file = Some((file, offset));
        let mapped = self
            .fabric
            .with(|fabric| fabric.cards[self.card].memory.map(address, size, file));
        mapped.map_err(io::Error::other)
    }

    fn dma_unmap(&mut self, _: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.fabric
            .with(|fabric| fabric.cards[self.card].memory.unmap(address, size));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.fabric.with(|fabric| fabric.cards[self.card].reset());
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        // A count of zero turns every vector off, and so does a range that comes without files.
        let count = if count == 0 {
            pci::VECTORS
        } else {
            count as usize
        };
        let mut files = files.into_iter();
        self.fabric.with(|fabric| {
            let vectors = fabric.cards[self.card].vectors.iter_mut();
            for vector in vectors.skip(start as usize).take(count) {
                *vector = files.next();
            }
        });
        Ok(())
    }
}

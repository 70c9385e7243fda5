// SPDX-License-Identifier: GPL-2.0

//! What the card tells the driver that it can do.

use super::Card;
use anyhow::{bail, ensure, Result};

const GENERAL: u32 = 0;
const ENHANCED_IPOIB: u32 = 6;
const FLOW_TABLES: u32 = 7;

/// The largest send queue, in blocks of 64 bytes, and the largest receive queue.
const LOG_MAX_QUEUE: u32 = 15;

fn general(page: &mut [u8], card: &Card) {
    // The transports, and the port, which is InfiniBand.
    set!(
        page,
        cmd_hca_cap {
            rc: 1,
            ud: 1,
            xrc: 1,
            num_ports: 1,
            ib_virt: 1,
            pkv: 1,
            qkv: 1,
            set_deth_sqpn: 1,
            block_lb_mc: 1,
            log_max_msg: 30,
            local_ca_ack_delay: 16,
            stat_rate_support: 0xffff,
            ipoib_basic_offloads: card.offloads,
            ipoib_enhanced_offloads: card.enhanced,
        }
    );
    if card.reads {
        set!(
            page,
            cmd_hca_cap {
                log_max_ra_req_qp: 4,
                log_max_ra_res_qp: 4
            }
        );
    }
    // The sizes of queues.
    set!(
        page,
        cmd_hca_cap {
            log_max_qp_sz: LOG_MAX_QUEUE,
            log_max_srq_sz: LOG_MAX_QUEUE,
            log_max_wq_sz: LOG_MAX_QUEUE,
            log_max_cq_sz: 22,
            log_max_eq_sz: 22,
            max_wqe_sz_sq: 1024,
            max_wqe_sz_rq: 512,
            log_max_rqt_size: 11,
        }
    );
    // The numbers of objects.
    set!(
        page,
        cmd_hca_cap {
            log_max_qp: 18,
            log_max_cq: 16,
            log_max_srq: 16,
            log_max_rmp: 16,
            log_max_eq: 6,
            log_max_mkey: 16,
            // The card has no UMR, so an older driver must not fill its cache with keys for that.
            umr_modify_entity_size_disabled: 1,
            log_max_pd: 16,
            log_max_mcg: 21,
            max_qp_mcg: 240,
            max_qp_cnt: 240,
            log_max_sq: 16,
            log_max_rq: 16,
            log_max_tis: 16,
            log_max_tir: 16,
            log_max_rqt: 16,
            log_max_transport_domain: 16,
        }
    );
    // Memory, doorbells, interrupts and the clock.
    set!(
        page,
        cmd_hca_cap {
            log_pg_sz: 12,
            log_max_mrw_sz: 64,
            log_max_klm_list_size: 16,
            terminate_scatter_list_mkey: 1,
            log_bf_reg_size: 9,
            num_of_uars_per_page: 1,
            cq_moderation: 1,
            cq_period_mode_modify: 1,
            // mlx5 then keeps one of a network device's transmit queues back from its channels.
            ts_cqe_to_dest_cqn: 1,
            device_frequency_mhz: 1_000,
            device_frequency_khz: 1_000_000,
        }
    );
}

fn enhanced_ipoib(page: &mut [u8]) {
    set!(
        page,
        per_protocol_networking_offload_caps {
            csum_cap: 1,
            max_lso_cap: 18,
            rss_ind_tbl_cap: 11
        }
    );
}

fn flow_tables(page: &mut [u8]) {
    let receive = &mut bytes!(page, flow_table_nic_cap.flow_table_properties_nic_receive);
    set!(receive, flow_table_prop_layout {
        ft_support: 1, flow_modify_en: 1, modify_root: 1, identified_miss_table_mode: 1,
        flow_table_modify: 1, log_max_ft_size: 16, max_ft_level: 255, log_max_ft_num: 16,
        log_max_flow: 16, ft_field_support.outer_ip_version: 1,
    });
}

impl Card {
    pub(super) fn query_capabilities(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let modifier = get!(input, query_hca_cap_in.op_mod);
        let changed = self
            .context
            .capabilities
            .as_ref()
            .filter(|_| modifier & 1 == 1);
        let page = &mut bytes!(output, query_hca_cap_out.capability);
        match (modifier >> 1, changed) {
            (GENERAL, Some(changed)) => page.copy_from_slice(changed),
            (GENERAL, None) => general(page, self),
            (ENHANCED_IPOIB, _) => enhanced_ipoib(page),
            (FLOW_TABLES, _) => flow_tables(page),
            (other, _) => bail!("there is no page {other} of capabilities"),
        }
        Ok(())
    }

    pub(super) fn set_capabilities(&mut self, input: &[u8]) -> Result<()> {
        let page = get!(input, set_hca_cap_in.op_mod) >> 1;
        ensure!(
            page == GENERAL,
            "page {page} of the capabilities cannot be set"
        );
        self.context.capabilities = Some(bytes!(input, set_hca_cap_in.capability).to_vec());
        Ok(())
    }
}

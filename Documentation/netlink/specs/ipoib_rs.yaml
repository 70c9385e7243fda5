# SPDX-License-Identifier: GPL-2.0
---
name: ipoib_rs
protocol: genetlink-legacy
doc: |
  The state of the IP-over-InfiniBand interfaces of ipoib_rs in the caller's
  network namespace. No operation needs a privilege.

attribute-sets:
  -
    name: record
    attributes:
      -
        name: name
        type: string
        doc: The name of an interface, or of a cause of drops as in `ethtool -S`.
      -
        name: parent
        type: string
        doc: A child interface's parent.
      -
        name: hca
        type: string
        doc: The RDMA device.
      -
        name: port
        type: uint
        doc: The number of its port, from 1.
      -
        name: guid
        type: string
        doc: The port GUID, in hexadecimal with 0x.
      -
        name: gid
        type: string
        doc: The GID of a port or a group, written as an IPv6 address.
      -
        name: qpn
        type: uint
        doc: The number of the datagram queue pair.
      -
        name: lid
        type: uint
        doc: The LID, once it is known.
      -
        name: rate
        type: string
        doc: The rate of a link or a path, for people.
      -
        name: mbps
        type: uint
        doc: The same in Mb/s.
      -
        name: mode
        type: string
        doc: Either datagram or connected.
      -
        name: mtu
        type: uint
        doc: The interface's MTU.
      -
        name: pkey
        type: string
        doc: The P_Key, in hexadecimal with 0x.
      -
        name: state
        type: string
        doc: A keyword for the state of the link, peer or group, as ipoibstat(8) lists them.
      -
        name: reason
        type: string
        doc: Why a link has no carrier, for people.
      -
        name: transport
        type: string
        doc: UD or RC, whichever carries unicast IP to the peer, apart from bulk connections.
      -
        name: connection
        type: string
        doc: One of connecting, backing-off and open. It is absent while none is wanted.
      -
        name: membership
        type: string
        doc: Full or send-only for a group, and full or limited for the partition of a link.
      -
        name: count
        type: uint
        doc: How many packets were dropped for this cause.
      -
        name: interface
        type: string
        doc: The interface that the record belongs to. It is absent from status-get.
      -
        name: data-path
        type: string
        doc: Who carries the datagrams, which is either enhanced or verbs.
      -
        name: group-mtu
        type: uint
        doc: The largest datagram payload of the broadcast group, while the link has carrier.
      -
        name: connection-mtu
        type: uint
        doc: The largest packet that the open connection to a peer carries.
      -
        name: reconnections
        type: uint
        doc: How many connections to a peer have followed the first.
      -
        name: last-error
        type: string
        doc: A keyword for the last failure of a peer or a group, as ipoibstat(8) lists them.
      -
        name: last-error-age
        type: uint
        doc: The seconds since that failure of a peer.
      -
        name: tx-packets
        type: uint
        doc: The packets sent to a peer. This and the counters below are absent from notifications.
      -
        name: tx-bytes
        type: uint
        doc: Their bytes.
      -
        name: rx-connected
        type: uint
        doc: The packets received from a peer on connections, including bulk connections.
      -
        name: rx-connected-bytes
        type: uint
        doc: Their bytes.
      -
        name: tx-oversize
        type: uint
        doc: The packets for a peer that were dropped for the cause of this name.
      -
        name: tx-unresolved
        type: uint
        doc: The packets for a peer that were dropped for the cause of this name.
      -
        name: tx-backlog-full
        type: uint
        doc: The packets for a peer that were dropped for the cause of this name.
      -
        name: tx-map-failed
        type: uint
        doc: The packets for a peer that were dropped for the cause of this name.
      -
        name: tx-failed
        type: uint
        doc: The packets for a peer that were dropped for the cause of this name.
      -
        name: ifindex
        type: uint
        doc: The index of the interface that the record belongs to. Every message has it.
      -
        name: bulk-connections
        type: uint
        doc: How many bulk connections to a peer are open. A driver without them leaves it out.
      -
        name: port-mtu
        type: uint
        doc: The largest datagram payload that the port allows.
      -
        name: wanted-mtu
        type: uint
        doc: The MTU that has been set in datagram mode, before the broadcast group caps it.
      -
        name: only-guid
        type: u64
        doc: In a request, this leaves out the peers that have another port GUID.
      -
        name: only-qpn
        type: u64
        doc: In a request, this leaves out the peers that have another queue pair.
      -
        name: only-lid
        type: u64
        doc: In a request, this leaves out the peers that have another LID.

operations:
  list:
    -
      name: status-get
      doc: |
        Dump every record of every interface. Each link's record has command 1,
        and is followed by its drops, groups and peers, which have the commands
        of drops-get, group-get and peer-get. The ynl tools accept only one
        command in an answer, so use the other operations with them.
      attribute-set: record
      dump:
        request: &filters
          attributes:
            - only-guid
            - only-qpn
            - only-lid
        reply:
          attributes:
            - ifindex
            - name
            - parent
            - hca
            - port
            - guid
            - gid
            - qpn
            - lid
            - rate
            - mbps
            - mode
            - mtu
            - pkey
            - state
            - reason
            - data-path
            - membership
            - group-mtu
            - port-mtu
            - wanted-mtu
    -
      name: peer-get
      doc: Dump the ports that the interfaces send to.
      attribute-set: record
      dump:
        request: *filters
        reply:
          attributes:
            - ifindex
            - interface
            - guid
            - gid
            - qpn
            - lid
            - rate
            - mbps
            - state
            - transport
            - connection
            - connection-mtu
            - reconnections
            - last-error
            - last-error-age
            - tx-packets
            - tx-bytes
            - rx-connected
            - rx-connected-bytes
            - tx-oversize
            - tx-unresolved
            - tx-backlog-full
            - tx-map-failed
            - tx-failed
            - bulk-connections
    -
      name: group-get
      doc: Dump the multicast groups of the interfaces.
      attribute-set: record
      dump:
        reply:
          attributes:
            - ifindex
            - interface
            - gid
            - lid
            - membership
            - state
            - last-error
    -
      name: drops-get
      doc: Dump each cause of drops of each interface.
      attribute-set: record
      dump:
        reply:
          attributes:
            - ifindex
            - interface
            - name
            - count
    -
      name: link-get
      doc: Dump the interfaces.
      attribute-set: record
      dump:
        reply:
          attributes:
            - ifindex
            - interface
            - name
            - parent
            - hca
            - port
            - guid
            - gid
            - qpn
            - lid
            - rate
            - mbps
            - mode
            - mtu
            - pkey
            - state
            - reason
            - data-path
            - membership
            - group-mtu
            - port-mtu
            - wanted-mtu
    -
      name: link-ntf
      doc: |
        A link has a new state. This has only its ifindex, interface, state and reason.
        A link that loses carrier forgets its peers and groups with no further message.
      notify: link-get
      mcgrp: monitor
    -
      name: peer-ntf
      doc: |
        A peer is new, its path, its connection or its number of bulk connections
        has changed, or its state is forgotten.
      notify: peer-get
      mcgrp: monitor
    -
      name: group-ntf
      doc: A group is new, its membership has changed, or its state is forgotten.
      notify: group-get
      mcgrp: monitor

mcast-groups:
  list:
    -
      name: monitor

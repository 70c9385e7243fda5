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
        doc: UD or RC, whichever carries unicast IP to the peer.
      -
        name: connection
        type: string
        doc: One of connecting, backing-off and open. It is absent while none is wanted.
      -
        name: membership
        type: string
        doc: Either full or send-only.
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
        reply:
          attributes:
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
    -
      name: peer-get
      doc: Dump the ports that the interfaces send to.
      attribute-set: record
      dump:
        reply:
          attributes:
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
    -
      name: group-get
      doc: Dump the multicast groups of the interfaces.
      attribute-set: record
      dump:
        reply:
          attributes:
            - interface
            - gid
            - lid
            - membership
            - state
    -
      name: drops-get
      doc: Dump each cause of drops of each interface.
      attribute-set: record
      dump:
        reply:
          attributes:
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

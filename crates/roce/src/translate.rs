//! The engine's packets as RoCEv2's, and back.

use softcm_abi::QpType;
use softcm_verbs::{Flags, GRH_LEN, Header, Op, Part, Path, Psn};
use softcm_wire::roce::Operation::{self, *};
use softcm_wire::roce::{Headers, Opcode, Packet, Service};
use zerocopy::FromBytes;

const NONE: Flags = Flags::empty();
const FIRST: Flags = Flags::FIRST;
const LAST: Flags = Flags::LAST;
const ONLY: Flags = FIRST.union(LAST);
const IMMEDIATE: Flags = Flags::IMMEDIATE;
const INVALIDATE: Flags = Flags::INVALIDATE;

macro_rules! operations {
    ($($operation:ident = $op:ident, $flags:expr;)*) => {
        #[inline]
        fn meaning(operation: Operation) -> (Op, Flags) {
            match operation {
                $($operation => (Op::$op, $flags),)*
            }
        }

        #[inline]
        fn operation(op: Op, flags: Flags) -> Option<Operation> {
            match op {
                $(Op::$op if flags == $flags => Some($operation),)*
                _ => None,
            }
        }
    };
}

operations! {
    SendFirst = Send, FIRST;
    SendMiddle = Send, NONE;
    SendLast = Send, LAST;
    SendLastWithImmediate = Send, LAST | IMMEDIATE;
    SendLastWithInvalidate = Send, LAST | INVALIDATE;
    SendOnly = Send, ONLY;
    SendOnlyWithImmediate = Send, ONLY | IMMEDIATE;
    SendOnlyWithInvalidate = Send, ONLY | INVALIDATE;
    WriteFirst = Write, FIRST;
    WriteMiddle = Write, NONE;
    WriteLast = Write, LAST;
    WriteLastWithImmediate = Write, LAST | IMMEDIATE;
    WriteOnly = Write, ONLY;
    WriteOnlyWithImmediate = Write, ONLY | IMMEDIATE;
    ReadRequest = Read, ONLY;
    ReadResponseFirst = ReadResponse, FIRST;
    ReadResponseMiddle = ReadResponse, NONE;
    ReadResponseLast = ReadResponse, LAST;
    ReadResponseOnly = ReadResponse, ONLY;
    Acknowledge = Ack, ONLY;
    AtomicAcknowledge = AtomicResponse, ONLY;
    CompareSwap = CompareSwap, ONLY;
    FetchAdd = FetchAdd, ONLY;
    Flush = Flush, ONLY;
    AtomicWrite = AtomicWrite, ONLY;
}

/// The headers, and the parts that are the payload on the wire too. `None` for a packet that only
/// local links have.
#[inline]
pub(crate) fn to_wire<'a, 'b>(
    header: &Header,
    mut parts: &'a [Part<'b>],
) -> Option<(Headers, &'a [Part<'b>])> {
    let (op, flags) = (Op::from_raw(header.op)?, Flags::from_bits(header.flags)?);
    let service = match QpType::from_raw(header.service.into())? {
        QpType::RC => Service::ReliableConnection,
        QpType::UC => Service::UnreliableConnection,
        _ => Service::UnreliableDatagram,
    };
    let operation = operation(op, flags - Flags::SOLICITED - Flags::ACK_WANTED)?;
    let opcode = Opcode::new(service, operation)?;
    // Only what takes a receive can ask for an event.
    let is_received = op == Op::Send || opcode.has_immediate();
    let mut headers = Headers {
        solicited_event: is_received && header.has(Flags::SOLICITED),
        ack_request: header.has(Flags::ACK_WANTED),
        src_qp: header.src_qp,
        // The engine's header shares `key` and `word` among fields that no packet has together.
        q_key: header.key,
        r_key: header.key,
        virtual_address: header.address,
        dma_length: header.length,
        syndrome: header.syndrome,
        msn: header.word,
        immediate_data: u32::from_be(header.word),
        invalidate_r_key: header.word,
        flush_scope: header.word,
        ..Headers::new(opcode, header.dest_qp, header.psn.get())
    };
    match (op, parts) {
        (Op::CompareSwap | Op::FetchAdd, [Part::Bytes(operands), ..]) => {
            [headers.swap_or_add_data, headers.compare_data] =
                FromBytes::read_from_bytes(operands).ok()?;
        }
        (Op::AtomicResponse, [Part::Bytes(old)]) => {
            headers.original_remote_data = u64::read_from_bytes(old).ok()?;
        }
        (Op::Send, [_grh, rest @ ..]) if service == Service::UnreliableDatagram => parts = rest,
        _ => {}
    }
    Some((headers, if opcode.has_payload() { parts } else { &[] }))
}

/// `scratch` holds the payload if the engine's differs from the wire's.
#[inline]
pub(crate) fn from_wire<'a>(
    Packet { headers, payload }: Packet<'a>,
    path: impl FnOnce() -> Path,
    scratch: &'a mut Vec<u8>,
) -> (Header, &'a [u8]) {
    let opcode = headers.opcode;
    let (op, mut flags) = meaning(opcode.operation());
    flags.set(Flags::SOLICITED, headers.solicited_event);
    flags.set(Flags::ACK_WANTED, headers.ack_request);
    let service = match opcode.service() {
        Service::ReliableConnection => QpType::RC,
        Service::UnreliableConnection => QpType::UC,
        Service::UnreliableDatagram => QpType::UD,
    };
    let header = Header {
        op: op as u8,
        flags: flags.bits(),
        service: service.0,
        syndrome: headers.syndrome,
        dest_qp: headers.dest_qp,
        src_qp: headers.src_qp,
        psn: Psn::new(headers.psn),
        // The fields that the packet lacks are zero.
        word: headers.immediate_data.to_be()
            | headers.invalidate_r_key
            | headers.msn
            | headers.flush_scope,
        key: headers.q_key | headers.r_key,
        length: headers.dma_length,
        address: headers.virtual_address,
        ..Header::default()
    };
    scratch.clear();
    match op {
        Op::CompareSwap | Op::FetchAdd => {
            scratch.extend(
                [headers.swap_or_add_data, headers.compare_data]
                    .map(u64::to_ne_bytes)
                    .as_flattened(),
            );
        }
        Op::AtomicResponse => scratch.extend(headers.original_remote_data.to_ne_bytes()),
        _ if service == QpType::UD => {
            scratch.extend::<[u8; GRH_LEN]>(path().grh(payload.len()));
            scratch.extend(payload);
        }
        _ => return (header, payload),
    }
    (header, scratch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use softcm_wire::roce::Flow;
    use std::net::Ipv6Addr;

    #[test]
    fn every_opcode_comes_back_from_the_engine_as_it_went_in() {
        let here = Ipv6Addr::LOCALHOST;
        let flow = Flow { source: (here, 1).into(), destination: here.into() };
        let path = || Path {
            source: here,
            destination: here,
            hop_limit: 1,
            traffic_class: 0,
            flow_label: 0,
        };
        for opcode in (0..=255).filter_map(Opcode::from_raw) {
            let headers = Headers {
                ack_request: true,
                src_qp: 1,
                q_key: 12,
                r_key: 2,
                virtual_address: 3,
                dma_length: 4,
                swap_or_add_data: 5,
                compare_data: 6,
                syndrome: 7,
                msn: 8,
                immediate_data: 9,
                invalidate_r_key: 13,
                original_remote_data: 14,
                flush_scope: 17,
                ..Headers::new(opcode, 10, 11)
            };
            let payload: &[u8] = if opcode.has_payload() { b"payload" } else { b"" };
            let bytes = Packet { headers, payload }.to_bytes(&flow, 0);

            let mut scratch = Vec::new();
            let (header, all) =
                from_wire(Packet::parse(&flow, &bytes).unwrap(), path, &mut scratch);
            let (prefix, data) = all.split_at(all.len() - payload.len());
            let parts = [prefix, data].map(Part::Bytes);
            let parts = if opcode.has_payload() { &parts[..] } else { &parts[..1] };
            let (headers, kept) = to_wire(&header, parts).unwrap();
            assert_eq!(kept.iter().map(Part::length).sum::<usize>(), payload.len(), "{opcode:?}");
            assert_eq!(Packet { headers, payload: data }.to_bytes(&flow, 0), bytes, "{opcode:?}");
        }
    }
}

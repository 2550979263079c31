//! The base transport header (BTH) and the extended transport headers that follow it.

use super::{CRC_LEN, MANAGEMENT_QKEY, MANAGEMENT_QP, Opcode, ParseError};

pub(super) const BASE_LEN: usize = 12;
const DEFAULT_PARTITION: u16 = 0xffff;
const FULL_MEMBER: u16 = 0x8000;
const SOLICITED_EVENT: u8 = 0x80;
const ACK_REQUEST: u8 = 0x80;
const LOW_24: u32 = 0xff_ffff;

/// The fields have the specification's names, and each says which header carries it.
///
/// A field of a header that the opcode lacks is zero when read, and ignored when written. A value
/// too wide for its field loses its high bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// BTH.
    pub opcode: Opcode,
    /// BTH: the SE bit.
    pub solicited_event: bool,
    /// BTH: the AckReq bit.
    pub ack_request: bool,
    /// BTH.
    pub dest_qp: u32,
    /// BTH.
    pub psn: u32,
    /// DETH.
    pub q_key: u32,
    /// DETH.
    pub src_qp: u32,
    /// FETH: the selectivity level in bits 5 and 4, and the placement type below them.
    pub flush_scope: u32,
    /// RETH and AtomicETH.
    pub virtual_address: u64,
    /// RETH and AtomicETH.
    pub r_key: u32,
    /// RETH: the length of the whole write or read, not of this packet.
    pub dma_length: u32,
    /// AtomicETH.
    pub swap_or_add_data: u64,
    /// AtomicETH.
    pub compare_data: u64,
    /// AETH.
    pub syndrome: u8,
    /// AETH: the message sequence number, which counts the requests that the responder completed.
    pub msn: u32,
    /// AtomicAckETH.
    pub original_remote_data: u64,
    /// ImmDt, read as a big-endian number.
    pub immediate_data: u32,
    /// IETH.
    pub invalidate_r_key: u32,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline]
    fn read_u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    #[inline]
    fn read_u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }
}

impl Headers {
    #[inline]
    pub const fn new(opcode: Opcode, dest_qp: u32, psn: u32) -> Self {
        Self {
            opcode,
            solicited_event: false,
            ack_request: false,
            dest_qp,
            psn,
            src_qp: 0,
            q_key: 0,
            r_key: 0,
            flush_scope: 0,
            virtual_address: 0,
            dma_length: 0,
            swap_or_add_data: 0,
            compare_data: 0,
            syndrome: 0,
            msn: 0,
            original_remote_data: 0,
            immediate_data: 0,
            invalidate_r_key: 0,
        }
    }

    /// The headers of a connection message, which is a datagram between two QP1s.
    pub const fn management(psn: u32) -> Self {
        let datagram = Self::new(Opcode::DATAGRAM, MANAGEMENT_QP, psn);
        Self { src_qp: MANAGEMENT_QP, q_key: MANAGEMENT_QKEY, ..datagram }
    }

    #[inline]
    fn len(&self) -> usize {
        let opcode = self.opcode;
        let only = |present: bool, length: usize| if present { length } else { 0 };
        BASE_LEN
            + only(opcode.has_deth(), 8)
            + only(opcode.has_feth(), 4)
            + only(opcode.has_reth(), 16)
            + only(opcode.has_atomic_eth(), 28)
            + only(opcode.has_aeth(), 4)
            + only(opcode.has_atomic_ack_eth(), 8)
            + only(opcode.has_immediate() || opcode.has_invalidate(), 4)
    }

    /// The length of the UDP payload that carries `payload_len` bytes.
    #[inline]
    pub fn packet_len(&self, payload_len: usize) -> usize {
        self.len() + payload_len.next_multiple_of(4) + CRC_LEN
    }

    /// Returns the headers, how many bytes of padding end the packet, and what follows the headers.
    #[inline]
    pub(super) fn read(
        bytes: &[u8],
        too_short: ParseError,
    ) -> Result<(Self, usize, &[u8]), ParseError> {
        let mut reader = Reader(bytes);
        let [opcode, flags, high, low, _, qp @ .., request, psn_0, psn_1, psn_2] =
            reader.take::<BASE_LEN>().ok_or(too_short)?;
        let partition = u16::from_be_bytes([high, low]);
        if flags & 0x0f != 0 {
            return Err(ParseError::Version(flags & 0x0f));
        }
        let opcode = Opcode::from_raw(opcode).ok_or(ParseError::Opcode(opcode))?;
        if partition | FULL_MEMBER != DEFAULT_PARTITION {
            return Err(ParseError::Partition(partition));
        }
        let number = |[high, middle, low]: [u8; 3]| u32::from_be_bytes([0, high, middle, low]);
        let mut headers = Self {
            solicited_event: flags & SOLICITED_EVENT != 0,
            ack_request: request & ACK_REQUEST != 0,
            ..Self::new(opcode, number(qp), number([psn_0, psn_1, psn_2]))
        };
        headers.read_extensions(&mut reader).ok_or(too_short)?;
        Ok((headers, usize::from(flags >> 4 & 3), reader.0))
    }

    #[inline]
    fn read_extensions(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        let opcode = self.opcode;
        if opcode.has_deth() {
            (self.q_key, self.src_qp) = (reader.read_u32()?, reader.read_u32()? & LOW_24);
        }
        if opcode.has_feth() {
            self.flush_scope = reader.read_u32()?;
        }
        if opcode.has_reth() {
            (self.virtual_address, self.r_key, self.dma_length) =
                (reader.read_u64()?, reader.read_u32()?, reader.read_u32()?);
        }
        if opcode.has_atomic_eth() {
            (self.virtual_address, self.r_key) = (reader.read_u64()?, reader.read_u32()?);
            (self.swap_or_add_data, self.compare_data) = (reader.read_u64()?, reader.read_u64()?);
        }
        if opcode.has_aeth() {
            let aeth = reader.read_u32()?;
            (self.syndrome, self.msn) = ((aeth >> 24) as u8, aeth & LOW_24);
        }
        if opcode.has_atomic_ack_eth() {
            self.original_remote_data = reader.read_u64()?;
        }
        if opcode.has_immediate() {
            self.immediate_data = reader.read_u32()?;
        }
        if opcode.has_invalidate() {
            self.invalidate_r_key = reader.read_u32()?;
        }
        Some(())
    }

    /// Writes the headers and the padding, and returns the room for the payload. The CRC is left to
    /// [`Flow::seal`](super::Flow::seal).
    ///
    /// # Panics
    ///
    /// If `packet` is shorter than [`packet_len`](Self::packet_len).
    #[inline]
    pub fn write<'a>(&self, payload_len: usize, packet: &'a mut [u8]) -> &'a mut [u8] {
        let (opcode, padding) = (self.opcode, payload_len.next_multiple_of(4) - payload_len);
        let mut written = 0;
        let mut put = |bytes: &[u8]| {
            packet[written..written + bytes.len()].copy_from_slice(bytes);
            written += bytes.len();
        };
        let tagged = |tag: u8, number: u32| (u32::from(tag) << 24 | number & LOW_24).to_be_bytes();
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };

        put(&[opcode.to_raw(), flag(self.solicited_event, SOLICITED_EVENT) | (padding as u8) << 4]);
        put(&DEFAULT_PARTITION.to_be_bytes());
        put(&tagged(0, self.dest_qp));
        put(&tagged(flag(self.ack_request, ACK_REQUEST), self.psn));
        if opcode.has_deth() {
            put(&self.q_key.to_be_bytes());
            put(&tagged(0, self.src_qp));
        }
        if opcode.has_feth() {
            put(&self.flush_scope.to_be_bytes());
        }
        if opcode.has_reth() || opcode.has_atomic_eth() {
            put(&self.virtual_address.to_be_bytes());
            put(&self.r_key.to_be_bytes());
        }
        if opcode.has_reth() {
            put(&self.dma_length.to_be_bytes());
        }
        if opcode.has_aeth() {
            put(&tagged(self.syndrome, self.msn));
        }
        if opcode.has_atomic_eth() {
            put(&self.swap_or_add_data.to_be_bytes());
            put(&self.compare_data.to_be_bytes());
        }
        if opcode.has_atomic_ack_eth() {
            put(&self.original_remote_data.to_be_bytes());
        }
        if opcode.has_immediate() {
            put(&self.immediate_data.to_be_bytes());
        }
        if opcode.has_invalidate() {
            put(&self.invalidate_r_key.to_be_bytes());
        }
        let (payload, rest) = packet[written..].split_at_mut(payload_len);
        rest[..padding].fill(0);
        payload
    }
}

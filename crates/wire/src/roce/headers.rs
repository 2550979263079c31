//! The base transport header and the extension headers, as one flat value.

use super::{CRC_LEN, MANAGEMENT_QKEY, MANAGEMENT_QP, Opcode, ParseError};

pub(super) const BASE_LEN: usize = 12;
const DEFAULT_PARTITION: u16 = 0xffff;
const FULL_MEMBER: u16 = 0x8000;
const SOLICITED: u8 = 0x80;
const ACK_WANTED: u8 = 0x80;
const LOW_24: u32 = 0xff_ffff;

/// A field that the opcode does not bring is zero when read, and ignored when written. A value too
/// wide for its field loses its high bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    pub opcode: Opcode,
    pub solicited: bool,
    pub ack_wanted: bool,
    pub dest_qp: u32,
    pub psn: u32,
    /// Of a datagram.
    pub src_qp: u32,
    /// A datagram's Q_Key, or the remote key that goes with `address`.
    pub key: u32,
    pub address: u64,
    /// Of a whole write or read.
    pub length: u32,
    /// The value to swap in or to add, or in an atomic's response the old value.
    pub operand: u64,
    pub compare: u64,
    pub syndrome: u8,
    /// How many messages the responder has received.
    pub msn: u32,
    /// Immediate data, or the key to invalidate.
    pub word: u32,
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
    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    #[inline]
    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }
}

impl Headers {
    #[inline]
    pub const fn new(opcode: Opcode, dest_qp: u32, psn: u32) -> Self {
        Self {
            opcode,
            solicited: false,
            ack_wanted: false,
            dest_qp,
            psn,
            src_qp: 0,
            key: 0,
            address: 0,
            length: 0,
            operand: 0,
            compare: 0,
            syndrome: 0,
            msn: 0,
            word: 0,
        }
    }

    /// For a connection message.
    pub const fn management(psn: u32) -> Self {
        let datagram = Self::new(Opcode::DATAGRAM, MANAGEMENT_QP, psn);
        Self { src_qp: MANAGEMENT_QP, key: MANAGEMENT_QKEY, ..datagram }
    }

    #[inline]
    fn len(&self) -> usize {
        let opcode = self.opcode;
        let only = |present: bool, length: usize| if present { length } else { 0 };
        BASE_LEN
            + only(opcode.has_datagram_header(), 8)
            + only(opcode.has_rdma_header(), 16)
            + only(opcode.has_atomic_header(), 28)
            + only(opcode.has_ack_header(), 4)
            + only(opcode.has_old_value(), 8)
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
            solicited: flags & SOLICITED != 0,
            ack_wanted: request & ACK_WANTED != 0,
            ..Self::new(opcode, number(qp), number([psn_0, psn_1, psn_2]))
        };
        headers.read_extensions(&mut reader).ok_or(too_short)?;
        Ok((headers, usize::from(flags >> 4 & 3), reader.0))
    }

    #[inline]
    fn read_extensions(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        let opcode = self.opcode;
        if opcode.has_datagram_header() {
            (self.key, self.src_qp) = (reader.word()?, reader.word()? & LOW_24);
        }
        if opcode.has_rdma_header() {
            (self.address, self.key, self.length) =
                (reader.long()?, reader.word()?, reader.word()?);
        }
        if opcode.has_atomic_header() {
            (self.address, self.key) = (reader.long()?, reader.word()?);
            (self.operand, self.compare) = (reader.long()?, reader.long()?);
        }
        if opcode.has_ack_header() {
            let word = reader.word()?;
            (self.syndrome, self.msn) = ((word >> 24) as u8, word & LOW_24);
        }
        if opcode.has_old_value() {
            self.operand = reader.long()?;
        }
        if opcode.has_immediate() || opcode.has_invalidate() {
            self.word = reader.word()?;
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

        put(&[opcode.to_raw(), flag(self.solicited, SOLICITED) | (padding as u8) << 4]);
        put(&DEFAULT_PARTITION.to_be_bytes());
        put(&tagged(0, self.dest_qp));
        put(&tagged(flag(self.ack_wanted, ACK_WANTED), self.psn));
        if opcode.has_datagram_header() {
            put(&self.key.to_be_bytes());
            put(&tagged(0, self.src_qp));
        }
        if opcode.has_rdma_header() || opcode.has_atomic_header() {
            put(&self.address.to_be_bytes());
            put(&self.key.to_be_bytes());
        }
        if opcode.has_rdma_header() {
            put(&self.length.to_be_bytes());
        }
        if opcode.has_ack_header() {
            put(&tagged(self.syndrome, self.msn));
        }
        if opcode.has_atomic_header() || opcode.has_old_value() {
            put(&self.operand.to_be_bytes());
        }
        if opcode.has_atomic_header() {
            put(&self.compare.to_be_bytes());
        }
        if opcode.has_immediate() || opcode.has_invalidate() {
            put(&self.word.to_be_bytes());
        }
        let (payload, rest) = packet[written..].split_at_mut(payload_len);
        rest[..padding].fill(0);
        payload
    }
}
